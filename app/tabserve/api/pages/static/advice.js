// The server words its advice for programs and for the command line. A page offers its own controls.
const REWORDINGS = [
  [/name the decimal mark: --decimal \(\?decimal= in a request\)/, "set the decimal mark below"],
  [/name the separator: --delimiter/, "set the delimiter below"],
  [/Name its encoding: --encoding/, "Set the encoding below"],
  [/name its encoding: --encoding|pass --encoding/, "set the encoding below"],
  [/pass --header/, "say so below"],
  [/Pick one with --sheet/, "Name the sheet below"],
  [/, or pass --columns/, ""],
  [/, or use `tabserve predict[^`]*`/, ""],
  [/ \(TABSERVE_\w+\)/, ""],
  [/ To score it as a typical value, pass \?strict=false \(strict=False in Python\)\./, ""],
];

export const forTable = (message) =>
  REWORDINGS.reduce((text, [advice, offered]) => text.replace(advice, offered), message);

// The form has no settings below it.
export const forRecord = (message) => forTable(message).replace(", or set the decimal mark below", "");
