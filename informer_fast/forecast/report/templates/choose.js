const picker = document.getElementById("picker");
function show() {
  const chosen = document.getElementById(`panel-${picker.elements.window.value}-${picker.elements.column.value}`);
  document.getElementById("panel").replaceChildren(chosen.content.cloneNode(true));
}
if (picker) {
  picker.hidden = false;
  picker.addEventListener("change", show);
  // Going back to the page restores the choices without a change event.
  addEventListener("pageshow", show);
}
