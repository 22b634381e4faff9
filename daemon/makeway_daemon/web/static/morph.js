// Changes a live tree until it equals a fresh one. What stays is left alone, and so keeps its focus, its selection,
// its place on the screen and whatever was typed into it. Rows are told apart by `data-key`.

const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

export function morphChildren(live, fresh) {
  const spare = Map.groupBy([...live.childNodes], kindOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kindOf(node))?.shift(), node]);
  for (const unused of spare.values()) unused.forEach((node) => node.remove());

  let next = live.firstChild;
  for (const [old, node] of pairs) {
    if (old) morph(old, node);
    // Moving an element takes its focus away, so what stands before the focused one moves instead.
    if (old === next || old?.contains(document.activeElement)) next = old.nextSibling;
    else live.insertBefore(old ?? node, next);
  }
}

function morph(live, fresh) {
  if (live.isEqualNode(fresh)) return;
  if (live.nodeType !== Node.ELEMENT_NODE) {
    live.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of live.getAttributeNames()) if (!fresh.hasAttribute(name)) live.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  morphChildren(live, fresh);
}
