//! What a job reports about itself: progress, timings, reports and pictures.

pub mod events;
pub mod picture;
pub mod report;
pub mod timing;
