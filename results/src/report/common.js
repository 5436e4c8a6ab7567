// Helpers for the rest of the report's script: making elements, formatting numbers, and unpacking blocks of data.
"use strict";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function byId(id) {
  return document.getElementById(id);
}

function isNumber(value) {
  return typeof value === "number";
}

// Formats a number with three decimals, or a missing one as "-".
function figure(value) {
  return isNumber(value) ? value.toFixed(3) : "-";
}

// The mean of a list, or null if the list is empty.
function mean(values) {
  if (values.length === 0) return null;
  const total = values.reduce((sum, value) => sum + value);
  return total / values.length;
}

// Makes an HTML element. A child is an element, a text, a number, or a list of those.
function html(name, attributes, ...children) {
  return fill(document.createElement(name), attributes, children);
}

// Makes an SVG element. It takes the same arguments as `html`.
function svg(name, attributes, ...children) {
  return fill(document.createElementNS(SVG_NAMESPACE, name), attributes, children);
}

// Strings become text nodes and are never parsed as markup, so no passage or answer can inject any.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, value);
  }
  for (const child of children.flat()) {
    // A child that is missing or empty is left out, but the number 0 is shown.
    if (child || child === 0) element.append(child);
  }
  return element;
}

// Returns a promise of the data in a block. page.rs writes each block as JSON, gzipped and then in base64.
function unpack(blockNumber) {
  const base64 = byId(`block-${blockNumber}`).textContent;
  const gzipped = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const json = new Blob([gzipped]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(json).json();
}
