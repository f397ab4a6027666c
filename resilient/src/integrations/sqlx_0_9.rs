use ::sqlx;

#[path = "versioned/sqlx.rs"]
mod versioned;
