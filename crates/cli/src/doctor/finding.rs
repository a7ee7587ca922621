//! One line of what `doctor` says.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Fine,
    Limited,
    Missing,
}

pub struct Finding {
    pub topic: &'static str,
    pub verdict: Health,
    pub fact: String,
    pub remedy: Option<String>,
}

impl Finding {
    pub fn fine(topic: &'static str, fact: impl Into<String>) -> Self {
        Self {
            topic,
            verdict: Health::Fine,
            fact: fact.into(),
            remedy: None,
        }
    }

    pub fn limited(
        topic: &'static str,
        fact: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            verdict: Health::Limited,
            remedy: Some(remedy.into()),
            ..Self::fine(topic, fact)
        }
    }

    pub fn missing(
        topic: &'static str,
        fact: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            verdict: Health::Missing,
            ..Self::limited(topic, fact, remedy)
        }
    }
}
