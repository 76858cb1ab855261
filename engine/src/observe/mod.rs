//! What a job tells of itself: progress, timings, reports and pictures.

pub mod events;
pub mod picture;
pub mod report;
pub mod timing;
