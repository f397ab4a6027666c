// sqlx itself would bring a second version of SQLite's bindings into the lock file, which Cargo refuses.
use ::sqlx_core_0_8 as sqlx;

#[path = "versioned/sqlx.rs"]
mod versioned;
