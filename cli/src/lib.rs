//! The spmill program.
