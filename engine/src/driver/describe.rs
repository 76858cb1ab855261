//! Says what a job's values would be, so that a front end which builds a plan step by step need not
//! know any rule of shapes or types.

use std::collections::{BTreeMap, BTreeSet};

use spmill_planner::job::{Job, Operand};

use super::{
    Bindings, Driver, Goal, estimate::Estimate, inputs::is_sampled, resolve, value_info::ValueInfo,
};
use crate::{Result, data::table::ValueKey, observe::events::Monitor, step::bound::Destination};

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
    let unsure = unsure_steps(&driver, &estimate);

    let mut described = BTreeMap::new();
    for name in names {
        let input = ValueKey::Input(name.clone());
        let info =
            match (driver.table.values.get(&input), resolve::result_key(name, &driver.resolved)) {
                (Some(value), _) => Some(ValueInfo::of(&value.meta(), !is_sampled(value))),
                (None, Some(key @ ValueKey::Result(step, _))) => estimate
                    .values
                    .get(&key)
                    .map(|meta| ValueInfo::of(meta, !unsure.contains(&step))),
                (None, _) => estimate.values.get(&input).map(|meta| ValueInfo::of(meta, true)),
            };
        described.extend(info.map(|info| (name.clone(), info)));
    }
    Ok(described)
}

/// Returns the steps whose results may have other shapes than planned, because a size was guessed or
/// comes from a sample of a table.
fn unsure_steps(driver: &Driver<'_>, estimate: &Estimate) -> BTreeSet<usize> {
    let mut unsure = estimate.guessed.clone();
    for bound in &driver.resolved.steps {
        let mut inputs = bound.keys().filter_map(|key| driver.table.values.get(key));
        if inputs.any(is_sampled) || bound.reads_result_of(&unsure) {
            unsure.insert(bound.index);
        }
    }
    unsure
}
