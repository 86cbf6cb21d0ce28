// Colours and indents Flux by its look alone. What a text means is for the executor to say.
import { HighlightStyle, StreamLanguage, indentService, syntaxHighlighting, tags } from "./codemirror.min.js";

const OPENERS =
  "flow|op|agent_loop|when|else|unless|match|route|case|default|seq|pipe|each|repeat|loop|parallel|" +
  "branch|race|timeout|try|catch|fallback|retry|scope|finally|saga|step|undo|with_tools|budget|" +
  "throttle|confirm|once|debounce|ctx|agent|channel|datasource|trigger|journey";
const OTHERS =
  "return|goal|assert|verify|await|memo|checkpoint|do|until|purpose|include|exclude|description|" +
  "effects|risk|idempotency|limits";
// No word is reserved: one that is bound or called is only a name.
const startingWith = (words) => new RegExp(`^(?:${words})(?![\\w.(:-]|\\s*\\+?=)`);
const OPENER = startingWith(OPENERS);
const STATEMENT = startingWith(`${OPENERS}|${OTHERS}`);

const TOKENS = [
  [/^#.*/, "comment"],
  [/^"(?:\\.|[^"\\])*"?|^'(?:\\.|[^'\\])*'?/, "string"],
  [/^\d+(?:\.\d+)?(?:ms|s|m|h)?|^(?:true|false|null)\b/, "number"],
  [/^[a-z_][\w.-]*(?=\()/i, "macroName"],
  [/^\w+(?=\??:)/, "propertyName"],
  [/^(?:in|flat|for|contains|peek|thing)(?= +[^\s=])|^@\w+|^->/, "keyword"],
  [/^[A-Z]\w*/, "typeName"],
  [/^\$?\w+|^./, null],
];

const flux = StreamLanguage.define({
  startState: () => ({ inLongString: false }),
  token(stream, state) {
    if (state.inLongString || stream.match('"""')) {
      state.inLongString = !stream.match(/^.*?"""/);
      if (state.inLongString) stream.skipToEnd();
      return "string";
    }
    if (stream.eatSpace()) return null;
    if (stream.pos === stream.string.search(/\S/) && stream.match(STATEMENT)) return "keyword";
    return TOKENS.find(([pattern]) => stream.match(pattern))?.[1] ?? null;
  },
  languageData: { commentTokens: { line: "#" } },
});

const indentation = indentService.of((context, position) => {
  const { text } = context.lineAt(position, -1);
  const opens = OPENER.test(text.trim()) || /[([{]\s*$/.test(text);
  return text.search(/\S|$/) + (opens ? context.unit : 0);
});

const colours = HighlightStyle.define([
  { tag: tags.comment, class: "comment" },
  { tag: tags.string, class: "string" },
  { tag: tags.number, class: "number" },
  { tag: tags.keyword, class: "keyword" },
  { tag: tags.macroName, class: "call" },
  { tag: tags.typeName, class: "type" },
  { tag: tags.propertyName, class: "key" },
]);

export const language = [flux, indentation, syntaxHighlighting(colours)];
