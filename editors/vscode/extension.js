const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const server = { command: workspace.getConfiguration("fusematch").get("command"), args: ["lsp"] };
  client = new LanguageClient("fusematch", server, { documentSelector: [{ language: "fuse" }] });
  return client.start();
};

exports.deactivate = () => client?.stop();
