//! Says what a job's values would be, so that a front end which builds a plan step by step need not
//! know any rule of shapes or types.

use std::collections::BTreeMap;

use spmill_planner::job::{Job, Operand};

use super::{Bindings, Driver, Goal, resolve, value_info::ValueInfo};
use crate::{
    Result,
    data::{table::ValueKey, value::Value},
    observe::events::Monitor,
    step::bound::Destination,
};

/// Checks a job, and describes the inputs and results that have these `names`. A result that cannot be
/// planned until some size is counted has no description.
pub fn describe<'a>(
    job: &'a Job,
    mut bindings: Bindings<'a>,
    monitor: &'a Monitor<'_>,
    names: &[String],
) -> Result<BTreeMap<String, ValueInfo>> {
    let results = names.iter().filter(|name| !job.inputs.contains_key(*name));
    let results = results.filter(|name| !bindings.inputs.contains_key(*name));
    let results =
        Vec::from_iter(results.map(|name| (Operand::from(&**name), Destination::Scratch)));
    bindings.results = results;
    let mut driver = Driver::open(job, bindings, monitor, Goal::Explain)?;
    let estimate = driver.check()?;

    let mut described = BTreeMap::new();
    for name in names {
        let input = ValueKey::Input(name.clone());
        let info =
            match (driver.table.values.get(&input), resolve::result_key(name, &driver.resolved)) {
                (Some(value @ Value::Encoded(x)), _) => {
                    Some(ValueInfo::of(&value.meta(), x.decoder.sketch().exact))
                }
                (Some(value), _) => Some(ValueInfo::of(&value.meta(), true)),
                (None, Some(key @ ValueKey::Result(step, _))) => estimate
                    .values
                    .get(&key)
                    .map(|meta| ValueInfo::of(meta, !estimate.guessed.contains(&step))),
                (None, _) => estimate.values.get(&input).map(|meta| ValueInfo::of(meta, true)),
            };
        described.extend(info.map(|info| (name.clone(), info)));
    }
    Ok(described)
}
