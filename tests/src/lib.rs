//! End-to-end tests of spmill.
