apiVersion: 1
providers:
  - {name: Forage, folder: Forage, type: file, options: {path: /etc/forage/dashboards}}
