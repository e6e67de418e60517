//! What every Weir server shares: logging, shutdown, a bounded HTTP listener, and errors in
//! the shape that OpenAI clients expect.

mod api_error;
mod listener;
mod logging;
mod request_id;
mod shutdown;
mod socket;

pub use api_error::ApiError;
pub use listener::{ConnectionLimits, bind, serve};
pub use logging::LogArgs;
pub use request_id::{REQUEST_ID, assign_request_id};
pub use shutdown::shutdown_signal;
