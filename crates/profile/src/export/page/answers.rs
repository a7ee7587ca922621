//! The tables of a report that the page shows as they are.

use std::ops::Range;

/// What a click on a row selects.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Link {
    /// Nanoseconds from the start of the recording.
    pub time: Option<Range<u64>>,
    /// A process or a thread.
    pub id: Option<i32>,
    /// The name of a function.
    pub function: Option<String>,
}

/// One line of a table.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Row {
    /// It is fit for a terminal.
    pub text: String,
    /// Where it leads.
    pub link: Option<Link>,
}

/// A title, and rows in the same columns.
pub type Table = (String, Vec<Row>);

impl From<String> for Row {
    fn from(text: String) -> Self {
        Self { text, link: None }
    }
}

impl std::fmt::Display for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}
