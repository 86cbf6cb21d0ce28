// Writes the bundle, headed by the version and the licence of every package in it.
import { readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const { metafile, outputFiles } = await build({
  entryPoints: ["entry.js"],
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
  metafile: true,
  write: false,
});

const folders = Object.keys(metafile.inputs).flatMap(
  (path) => path.match(/^.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? [],
);
const notices = [...new Set(folders)].sort().map((folder) => {
  const { name, version } = JSON.parse(readFileSync(`${folder}/package.json`));
  return `${name} ${version}\n\n${readFileSync(`${folder}/LICENSE`, "utf8").trim()}`;
});
const head = `/*! Made by \`make editor\`; do not edit.\n\n${notices.join("\n\n----\n\n")}\n*/\n`;
writeFileSync("../../src/flux/surfaces/docs/workbench/assets/codemirror.min.js", head + outputFiles[0].text);
