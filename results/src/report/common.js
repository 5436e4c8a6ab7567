"use strict";

const byId = (id) => document.getElementById(id);
const isNumber = (value) => typeof value === "number";
const figure = (value) => (isNumber(value) ? value.toFixed(3) : "-");
const mean = (values) => (values.length ? values.reduce((sum, value) => sum + value) / values.length : null);

// Children that are strings become text nodes. Nothing on this page is made from markup.
function fill(node, attributes, children) {
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}
const html = (name, attributes, ...children) => fill(document.createElement(name), attributes, children);
const svg = (name, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

function unpack(block) {
  const bytes = Uint8Array.from(atob(byId(`block-${block}`).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
