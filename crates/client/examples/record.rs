//! Records a command, and counts each thread's samples as they arrive.
//!
//!     cargo run --example record -- out.syscap COMMAND...

use std::collections::BTreeMap;
use std::error::Error;
use std::process::Command;

use unspool_client::capture::Body;
use unspool_client::{Event, Recorder};

fn main() -> Result<(), Box<dyn Error>> {
    unspool_client::init();
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [output, program, rest @ ..] = &arguments[..] else {
        return Err("usage: record OUT.syscap COMMAND...".into());
    };
    let mut command = Command::new(program);
    command.args(rest);

    let mut recording = Recorder::command(command).output(output).start()?;
    if let Some(child) = recording.child() {
        println!("started process {}", child.id());
    }
    let mut by_thread = BTreeMap::<i32, u64>::new();
    recording.run(|event| match event {
        Event::Frame(frame) => {
            if let Body::Sample(sample) = frame.body {
                *by_thread.entry(sample.tid).or_default() += 1;
            }
        }
        Event::CommandEnded(status) => println!("ended with {status}"),
        _ => {}
    })?;
    for (thread, samples) in by_thread {
        println!("thread {thread}: {samples} samples");
    }
    Ok(())
}
