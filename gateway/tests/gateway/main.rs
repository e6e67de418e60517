//! The real gateway binary, between a fake API server and fake or scripted engines.

mod api_keys;
mod discovery;
mod faults;
mod holding;
mod limits;
mod objective;
mod proxying;
mod scripted;
mod support;
