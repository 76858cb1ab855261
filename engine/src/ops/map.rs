//! Not built.

use super::Operation;
use crate::{
    Error, Result,
    session::{Outline, Scope, Task},
};
impl Operation for spmill_planner::job::Add {
    fn outline(&self, _: &Scope<'_, '_>) -> Result<Outline> {
        Err(Error::job("this operation is not built"))
    }
    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        self.outline(&task.scope()).map(drop)
    }
}
impl Operation for spmill_planner::job::Mul {
    fn outline(&self, _: &Scope<'_, '_>) -> Result<Outline> {
        Err(Error::job("this operation is not built"))
    }
    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        self.outline(&task.scope()).map(drop)
    }
}
impl Operation for spmill_planner::job::Map {
    fn outline(&self, _: &Scope<'_, '_>) -> Result<Outline> {
        Err(Error::job("this operation is not built"))
    }
    fn perform(&self, task: &mut Task<'_, '_>) -> Result<()> {
        self.outline(&task.scope()).map(drop)
    }
}
