// Shortcuts that work on any keyboard layout.

const PUNCTUATION = { Equal: "=", Minus: "-", BracketLeft: "[", BracketRight: "]", Comma: ",", Period: ".", Slash: "/" };

// What the key types, or, where that is not ASCII, what it would type on a US keyboard.
function nameOf(event) {
  if (/^[ -~]$|^Arrow/.test(event.key)) return event.key.toLowerCase();
  return PUNCTUATION[event.code] ?? event.code.match(/^(?:Key|Digit)(.)$/)?.[1].toLowerCase();
}

// Safari ends the composition before it sends the Enter that ended it, and marks that by 229.
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

// `actionOf(name, event)` gives what a key does now, if anything.
export function onKey(actionOf) {
  let held = null;
  addEventListener("keydown", (event) => {
    const { target } = event;
    const isTyping = target.matches("textarea, input:not([type=range])");
    // A held key would press the focused button again, or type into the field that it opened.
    if (event.repeat && (event.key === "Enter" || (isTyping && event.code === held))) return event.preventDefault();
    if (!event.repeat) held = null;
    if (isTyping || event.ctrlKey || event.altKey || event.metaKey) return;
    if (target.type === "range" && event.key.startsWith("Arrow")) return;
    const action = actionOf(nameOf(event), event);
    if (!action) return;
    event.preventDefault();
    held = event.code;
    action(event);
  });
}
