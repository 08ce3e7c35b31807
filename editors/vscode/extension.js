const { commands, window, workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

const SETTING = "fusematch.command";

let client;
let pending = Promise.resolve(); // starts and stops take turns

async function start() {
  const command = workspace.getConfiguration().get(SETTING);
  client = new LanguageClient("fusematch", { command, args: ["lsp"] }, { documentSelector: [{ language: "fuse" }] });
  try {
    await client.start();
  } catch {
    const message = `Cannot run "${command} lsp". Set ${SETTING} to the full path of fusematch's match program.`;
    window
      .showErrorMessage(message, "Open the setting")
      .then((chosen) => chosen && commands.executeCommand("workbench.action.openSettings", SETTING));
  }
}

async function stop() {
  await client?.dispose().catch(() => {}); // a client that never started refuses to stop
}

exports.activate = (context) => {
  const restart = () => (pending = pending.then(stop).then(start));
  context.subscriptions.push(
    workspace.onDidChangeConfiguration((change) => change.affectsConfiguration(SETTING) && restart()),
  );
  return restart();
};

exports.deactivate = () => pending.then(stop);
