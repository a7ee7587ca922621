//! Tests of the real programs on the real kernel. One module a topic, in one binary to link once.

mod daemon;
mod names;
mod record;
mod rig;
