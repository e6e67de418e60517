//! The real gateway binary, between a fake API server and fake or scripted engines.

mod api_keys;
mod autoscalers;
mod dialects;
mod discovery;
mod faults;
mod health;
mod holding;
mod keep_alive;
mod limits;
mod objective;
mod proxying;
mod scripted;
mod sharing;
mod support;
mod upgrade;
