//! Both halves of HTTP, over the types of the `http` crate, for a client or a server that has no feature.
//!
//! The features for reqwest, axum, tonic and actix-web are shells around this module.
//!
//! | Half | Start at | It knows |
//! |---|---|---|
//! | client | [`Sending`], [`verdict`] | writes, idempotency keys, deadlines, delays and quota headers |
//! | server | [`Server`], [`Gate`] | deadlines, the give-up mark, shedding, and letting a handler that has written finish |

mod body;
mod client;
mod gate;
pub mod grpc;
mod headers;
mod quota;
mod reply;
mod server;
mod status;

pub use body::OpenBody;
pub use client::{KeyChanged, Sending};
pub use gate::Gate;
pub use headers::SERVERS_HEADERS;
pub use reply::{relay, stopped};
pub use server::{Inbound, Served, Server, Unserved};
pub use status::verdict;
