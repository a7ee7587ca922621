//! `unspool`: records profiles, and reads them.

mod agent;
mod annotate;
mod command_line;
mod diff;
mod doctor;
mod download_bar;
mod dump;
mod exit;
mod export;
mod job_control;
mod json;
mod lsp;
mod manual;
mod moment;
mod page;
mod receiver;
mod record;
mod report;
mod rescuer;
mod sampling;
mod selection;
mod share;
mod signals;
mod stacks;
mod terminal;
mod top;
mod units;
mod values;
mod view;
mod watch;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser, Subcommand};
use unspool_reader::FileBroker;

const ABOUT: &str = "A profiler with whole call stacks, also for programs without frame pointers";

const QUESTIONS: &str = "\
What is it doing now?      unspool stacks PID, or unspool top
Where does the time go?    unspool record -- ./app, then unspool report or unspool view
Why was this call slow?    unspool record --span handle -p PID
What leaks?                unspool record --memory -p PID -d 1m
Did my change help?        unspool diff --run ./old ./new";

const EXIT_CODES: &str = "\
Exit codes:
  0    success, or the reader of the output went away
  1    failure, or `diff --fail-above` can give no verdict
  2    bad arguments
  3    `diff --fail-above` has found a slower function
  4    `diff --fail-above` cannot tell without more runs
  `record` and `agent` exit as their command did, or with 125 if the recording failed,
  126 if the command could not be run, and 127 if it was not found.

Set NO_COLOR to turn colours off.";

#[derive(Parser)]
#[command(name = "unspool", version, about = format!("{ABOUT}\n\n{QUESTIONS}"), after_help = "`unspool COMMAND --help` has its flags and examples.", after_long_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Stacks(stacks::StacksArgs),
    Top(top::TopArgs),
    Record(record::RecordArgs),
    Report(report::ReportArgs),
    View(view::ViewArgs),
    Annotate(annotate::AnnotateArgs),
    Diff(diff::DiffArgs),
    Export(export::ExportArgs),
    Share(share::ShareArgs),
    Lsp(lsp::LspArgs),
    Watch(watch::WatchArgs),
    Resend(watch::ResendArgs),
    Dump(dump::DumpArgs),
    Doctor(doctor::DoctorArgs),
    Agent(agent::AgentArgs),
    Completions(manual::CompletionsArgs),
    Man(manual::ManArgs),
}

/// The part of a subcommand that parses a capture.
fn read(job: Vec<OsString>, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
    if job == [receiver::JOB] {
        return receiver::read(file_broker, record::give_account);
    }
    match command_line::parse::<Cli>(["unspool".into()].into_iter().chain(job))?.command {
        Command::Report(arguments) => arguments.read(file_broker),
        Command::Export(arguments) => arguments.read(file_broker),
        Command::View(arguments) => arguments.read(file_broker),
        Command::Annotate(arguments) => arguments.read(file_broker),
        Command::Diff(arguments) => arguments.read(file_broker),
        Command::Watch(arguments) => arguments.read(file_broker),
        Command::Dump(arguments) => arguments.read(file_broker),
        Command::Stacks(arguments) => arguments.read(file_broker),
        Command::Top(arguments) => arguments.read(file_broker),
        Command::Share(arguments) => arguments.read(file_broker),
        Command::Lsp(arguments) => arguments.read(file_broker),
        _ => anyhow::bail!("that is no job for a reader"),
    }
}

fn main() -> ExitCode {
    unspool_client::init();
    FileBroker::serve_if_reader(read);
    job_control::serve_if_waker();
    rescuer::serve_if_rescuer();
    top::serve_if_restorer();
    let typed = command_line::parse::<Cli>(command_line::words(Cli::command));
    exit::after(match typed.unwrap_or_else(|error| error.exit()).command {
        Command::Record(arguments) => return arguments.run(),
        Command::Agent(arguments) => return arguments.run(),
        Command::Diff(arguments) => {
            return arguments.run().unwrap_or_else(|it| exit::after(Err(it)));
        }
        Command::Watch(arguments) => arguments.run(),
        Command::Resend(arguments) => arguments.run(),
        Command::Report(arguments) => arguments.run(),
        Command::Export(arguments) => arguments.run(),
        Command::View(arguments) => arguments.run(),
        Command::Annotate(arguments) => arguments.run(),
        Command::Dump(arguments) => arguments.run(),
        Command::Stacks(arguments) => arguments.run(),
        Command::Top(arguments) => arguments.run(),
        Command::Share(arguments) => arguments.run(),
        Command::Lsp(arguments) => arguments.run(),
        Command::Doctor(arguments) => arguments.run(),
        Command::Completions(arguments) => arguments.run(Cli::command()),
        Command::Man(arguments) => arguments.run(Cli::command()),
    })
}
