//! One line of what `doctor` says.

/// A fact. Unless all is well, its remedy follows.
pub enum Finding {
    Fine(String),
    Limited(String, String),
    Missing(String, String),
}

/// Each with its topic.
pub type Findings = Vec<(&'static str, Finding)>;
