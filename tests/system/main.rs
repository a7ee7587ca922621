//! Tests of the real programs on the real kernel. One module a topic, in one binary to link once.

mod names;
mod record;
mod rig;
