//! Tests of the real programs on the real kernel. One module a topic, in one binary to link once.

mod broker;
mod cost;
mod daemon;
mod fleeting;
mod gdb;
mod names;
mod parsers;
mod record;
mod replay;
mod rig;
mod sandbox;
mod stacks;
mod stored;
