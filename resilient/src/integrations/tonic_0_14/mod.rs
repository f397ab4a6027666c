//! Deadlines and "do not retry" for tonic servers and clients, and a policy for a whole channel.
//!
//! This feature also converts [`Error`](crate::Error) to a `Status`, and gives `Status` its verdicts.

mod client;
mod replay;
mod reply;
mod send;
mod server;
mod status;

pub use client::{Client, ClientLayer, propagate};
pub use server::{Server, ServerLayer, ShedLayer, Shedding, Tonic};
