//! The reader's side: the editor's messages, and a look at the capture between them.

use std::io::{self, BufReader};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use lsp_server::{ErrorCode, Message, Notification, Request, Response};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use unspool_reader::{FileBroker, News};
use unspool_symbolize::{FileSource, Wish};

use super::annotations::Annotations;
use super::document::{Document, path_of};
use crate::selection::CaptureArgs;
use crate::terminal::printable;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A watch's folder changes all the time, and reading it may take only this part of that.
const REST_PER_LOAD: u32 = 20;
/// Where a project may keep the source that a profile names by its package.
const SOURCE_FOLDERS: [&str; 5] = [
    "",
    "src",
    "src/main/java",
    "src/main/kotlin",
    "src/test/java",
];
/// The protocol's numbers for sending whole files, and for a warning.
const WHOLE_TEXT: u32 = 1;
const WARNING: u32 = 2;

struct Server<'a> {
    arguments: CaptureArgs,
    file_broker: &'a Arc<FileBroker>,
    /// None until the editor has said what it can do.
    abilities: Option<Value>,
    annotations: Option<Annotations>,
    /// By their URIs.
    documents: FxHashMap<String, Document>,
    next_look: Instant,
    /// The warnings of the last capture, which are not repeated.
    told: Vec<String>,
    requests: i32,
}

fn send(message: impl Into<Message>) -> io::Result<()> {
    message.into().write(&mut io::stdout().lock())
}

impl Server<'_> {
    fn initialize(&mut self, parameters: Value) -> Value {
        let folders = parameters["workspaceFolders"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| &it["uri"]);
        let roots = folders
            .chain([&parameters["rootUri"]])
            .filter_map(|it| path_of(it.as_str()?))
            .chain(std::env::current_dir());
        let roots = std::collections::BTreeSet::from_iter(roots);
        self.arguments.selection.debug_dir.extend(
            roots
                .iter()
                .flat_map(|root| SOURCE_FOLDERS.map(|it| root.join(it))),
        );
        self.abilities = Some(parameters["capabilities"].clone());
        json!({
            "serverInfo": {"name": "unspool", "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {"textDocumentSync": WHOLE_TEXT, "inlayHintProvider": true, "codeLensProvider": {}, "hoverProvider": true, "workspaceSymbolProvider": true},
        })
    }

    fn answer(&mut self, Request { id, method, params }: Request) -> Response {
        if method == "initialize" {
            return Response::new_ok(id, self.initialize(params));
        }
        let document = params["textDocument"]["uri"]
            .as_str()
            .and_then(|it| self.documents.get(it));
        let both = self.annotations.as_ref().zip(document);
        let result = match &method[..] {
            "shutdown" => None,
            "textDocument/inlayHint" => {
                both.map(|(it, document)| it.hints(document, &params["range"]))
            }
            "textDocument/codeLens" => both.map(|(it, document)| it.lenses(document)),
            "textDocument/hover" => both.and_then(|(it, document)| {
                it.hover(document, params["position"]["line"].as_u64()? as usize)
            }),
            "workspace/symbol" => self
                .annotations
                .as_ref()
                .map(|it| it.symbols(params["query"].as_str().unwrap_or_default())),
            _ => {
                return Response::new_err(
                    id,
                    ErrorCode::MethodNotFound as i32,
                    format!("unspool has no {method}"),
                );
            }
        };
        Response::new_ok(id, result)
    }

    fn diagnose(&self, uri: &str) -> io::Result<()> {
        let all = self
            .annotations
            .as_ref()
            .zip(self.documents.get(uri))
            .map_or(json!([]), |(it, document)| it.diagnostics(document));
        send(Notification::new(
            "textDocument/publishDiagnostics".into(),
            json!({"uri": uri, "diagnostics": all}),
        ))
    }

    fn note(&mut self, Notification { method, params }: Notification) -> Option<io::Result<()>> {
        let uri = params["textDocument"]["uri"].as_str()?;
        match &method[..] {
            "textDocument/didOpen" => {
                let (_, path) = self
                    .file_broker
                    .open(&Wish::Source(path_of(uri)?.into_os_string().into_vec()))
                    .ok()?;
                self.documents.insert(
                    uri.into(),
                    Document::new(path, params["textDocument"]["text"].as_str()?),
                );
            }
            "textDocument/didChange" => self
                .documents
                .get_mut(uri)?
                .change(params["contentChanges"].as_array()?.last()?["text"].as_str()?),
            "textDocument/didClose" => drop(self.documents.remove(uri)),
            _ => return None,
        }
        Some(self.diagnose(uri))
    }

    /// Reads the capture again if it has changed. One that cannot be read leaves the last one's figures.
    fn look(&mut self) -> anyhow::Result<()> {
        let began = Instant::now();
        self.next_look = began + LOOK_EVERY;
        let (Some(opened), _) = self
            .file_broker
            .ask::<Option<Result<(), String>>>(News::Expects)?
        else {
            return Ok(());
        };
        let loaded = opened
            .map_err(|it| anyhow!(it))
            .and_then(|()| Ok(Annotations::of(self.arguments.load(self.file_broker)?)?));
        self.next_look += began.elapsed()
            * if self.arguments.input.path().is_dir() {
                REST_PER_LOAD
            } else {
                1
            };
        let notes = loaded
            .as_ref()
            .map_or_else(|it| vec![printable(format!("{it:#}"))], Annotations::notes);
        for note in notes.iter().filter(|it| !self.told.contains(it)) {
            send(Notification::new(
                "window/showMessage".into(),
                json!({"type": WARNING, "message": format!("Unspool: {note}")}),
            ))?;
        }
        self.told = notes;
        let Ok(annotations) = loaded else {
            return Ok(());
        };
        self.annotations = Some(annotations);
        self.documents.values_mut().for_each(Document::renumber);
        self.documents.keys().try_for_each(|it| self.diagnose(it))?;
        for kind in ["inlayHint", "codeLens"] {
            if self
                .abilities
                .as_ref()
                .is_some_and(|it| it["workspace"][kind]["refreshSupport"] == true)
            {
                self.requests = self.requests.wrapping_add(1);
                send(Request::new(
                    self.requests.into(),
                    format!("workspace/{kind}/refresh"),
                    (),
                ))?;
            }
        }
        Ok(())
    }
}

pub fn run(arguments: CaptureArgs, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
    let (mut input, (sender, messages)) = (
        BufReader::new(file_broker.next_file()?),
        mpsc::sync_channel(1),
    );
    std::thread::Builder::new().spawn(move || {
        std::iter::from_fn(|| Message::read(&mut input).transpose())
            .try_for_each(|it| sender.send(it).ok())
    })?;
    let (abilities, annotations, documents, told, requests) = Default::default();
    let mut server = Server {
        arguments,
        file_broker,
        abilities,
        annotations,
        documents,
        next_look: Instant::now(),
        told,
        requests,
    };
    loop {
        // No answer comes before the first look, since some editors ask only once.
        let is_ready = server.abilities.is_some();
        let message = messages.recv_timeout(LOOK_EVERY);
        if is_ready && Instant::now() >= server.next_look {
            server.look()?;
        }
        match message {
            Ok(message) => match message? {
                Message::Request(request) => send(server.answer(request))?,
                Message::Notification(it) if it.method == "exit" => return Ok(()),
                Message::Notification(it) => server.note(it).unwrap_or(Ok(()))?,
                Message::Response(_) => {}
            },
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}
