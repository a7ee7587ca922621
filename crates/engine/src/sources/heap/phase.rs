//! Which of a group's probes are in place.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    /// All, for as long as they cost little.
    #[default]
    Always,
    /// All, for a moment.
    Window,
    /// Those on frees.
    Tail,
    /// None.
    Gap,
}
