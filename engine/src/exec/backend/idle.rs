//! The back end of a pass whose readers and writers do all the work.

use super::{Backend, Call, Computer};
use crate::{Result, exec::slot::Slot};

pub struct Idle;

impl Backend for Idle {
    fn computer(&self) -> Computer {
        Computer::Readers
    }

    fn submit(&mut self, call: &mut Call<'_>, _: &mut Slot) -> Result<()> {
        assert!(matches!(call, Call::Nothing));
        Ok(())
    }
}
