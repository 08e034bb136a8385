for (const picker of document.forms) {
  const part = (name) => document.getElementById(`${picker.dataset.section}-${name}`);
  const show = () => part("panel").replaceChildren(part(`${part("window").value}-${part("column").value}`).content.cloneNode(true));
  picker.hidden = false;
  picker.addEventListener("change", show);
  // Going back to the page restores the choices without a change event.
  addEventListener("pageshow", show);
}
