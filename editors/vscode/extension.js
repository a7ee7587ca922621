// Starts `unspool lsp` once the workspace has a capture.

const path = require("node:path");
const vscode = require("vscode");
const { LanguageClient, WorkspaceSymbolRequest } = require("vscode-languageclient/node");

/** @type {LanguageClient | undefined} */
let client;
/** @type {vscode.FileSystemWatcher | undefined} */
let watcher;

async function deactivate() {
  const old = client;
  watcher?.dispose();
  client = undefined;
  if (old?.needsStop()) await old.dispose();
}

async function start() {
  await deactivate();
  const [settings, cwd] = [vscode.workspace.getConfiguration("unspool"), vscode.workspace.workspaceFolders?.[0].uri.fsPath];
  if (!cwd) return;
  const capture = path.resolve(cwd, settings.get("capture", ""));
  const launch = () => {
    if (client) return;
    const server = { command: settings.get("program", ""), args: ["lsp", capture], options: { cwd } };
    client = new LanguageClient("unspool", "Unspool", server, { documentSelector: [{ scheme: "file" }] });
    client.start().catch(() => vscode.window.showErrorMessage("Cannot start `unspool lsp`. Install Unspool, or set unspool.program to its path."));
  };
  watcher = vscode.workspace.createFileSystemWatcher(new vscode.RelativePattern(path.dirname(capture), path.basename(capture)));
  watcher.onDidCreate(launch);
  vscode.workspace.fs.stat(vscode.Uri.file(capture)).then(launch, () => {});
}

/** The editor's own list of symbols is in alphabetical order, and has those of other servers. */
async function goToHotFunction() {
  const symbols = /** @type {import("vscode-languageclient").SymbolInformation[] | undefined} */ (
    await client?.sendRequest(WorkspaceSymbolRequest.type, { query: "" })
  );
  if (!symbols?.length) {
    vscode.window.showInformationMessage("Unspool has no functions to show. Run `unspool record -- ./app` in the workspace's folder.");
    return;
  }
  const items = symbols.map(({ name, location }) => {
    const [uri, line] = [vscode.Uri.parse(location.uri), location.range.start.line];
    return { label: name, description: `${vscode.workspace.asRelativePath(uri)}:${line + 1}`, uri, line };
  });
  const item = await vscode.window.showQuickPick(items, { placeHolder: "The hottest functions" });
  if (item) await vscode.window.showTextDocument(item.uri, { selection: new vscode.Range(item.line, 0, item.line, 0) });
}

/** @param {vscode.ExtensionContext} context */
async function activate(context) {
  context.subscriptions.push(
    vscode.commands.registerCommand("unspool.hottest", goToHotFunction),
    vscode.workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("unspool") && start()),
  );
  await start();
}

module.exports = { activate, deactivate };
