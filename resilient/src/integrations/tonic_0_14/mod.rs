//! Deadlines and "do not retry" for tonic servers and clients, and a policy for a whole channel.
//!
//! This feature also converts [`Error`](crate::Error) to a `Status`, and gives `Status` its verdicts.

mod client;
mod replay;
mod reply;
mod send;
mod server;
mod shed;
mod status;
mod timeout;

pub use self::shed::{ShedLayer, Shedding};
pub use client::{Client, ClientLayer};
pub use server::{Server, ServerLayer};
pub use timeout::propagate;
