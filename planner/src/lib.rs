//! spmill's jobs, their TOML, and the choice of a schedule.
