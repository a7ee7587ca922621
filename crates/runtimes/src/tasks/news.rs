//! What an inspector says of tasks.

use serde::{Deserialize, Serialize};
use unspool_capture::{Role, RuntimeFunction};

use crate::Catalog;

/// Asks for the next news.
pub const QUESTION: &[u8] = &[0];
/// The most frames and stacks of one process, and the most frames in all those stacks. Later ones are not known.
pub const MAX_DISTINCT: usize = 1 << 18;
pub const MAX_STACKED: usize = 16 << 20;
/// The most tasks that wait at once.
pub const MAX_WAITING: usize = 1 << 22;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TaskFrame {
    /// A return address.
    Native(u64),
    Named {
        /// An index into [`Role::ALL`].
        role: u8,
        name: Vec<u8>,
        file: Vec<u8>,
        first_line: u32,
        line: u32,
    },
}

impl TaskFrame {
    /// What stands for it in a sample.
    pub fn address(&self, catalog: &mut Catalog) -> u64 {
        match self {
            Self::Native(address) => address & ((1 << 56) - 1),
            Self::Named {
                role,
                name,
                file,
                first_line,
                line,
            } => {
                let role = Role::ALL
                    .get(usize::from(*role))
                    .copied()
                    .unwrap_or_default();
                catalog.label(
                    RuntimeFunction::new(role, name).defined_at(file, *first_line),
                    *line,
                )
            }
        }
    }

    /// One that stands for no code.
    pub fn label(role: Role, name: impl Into<Vec<u8>>) -> Self {
        Self::Named {
            role: role as u8,
            name: name.into(),
            file: Vec::new(),
            first_line: 0,
            line: 0,
        }
    }
}

/// How far a pass over all tasks has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pass {
    /// It goes on with the next question.
    GoesOn,
    /// It is over.
    Done,
    /// The program has no tasks so far.
    NoTasks,
    /// They cannot be read in this version.
    Unknown,
    /// The process's memory has gone, or its version has no tasks.
    Gone,
}

/// An answer is a row of these. Frames and stacks are numbered in the order in which they come.
#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Frame(TaskFrame),
    /// Innermost first. An empty one is not known.
    Stack(Vec<u32>),
    /// A task, and the stack with which it now waits if it does.
    Task(u32, Option<u32>),
    End(Pass),
}
