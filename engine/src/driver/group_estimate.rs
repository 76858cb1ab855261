//! Plans one step of a fused group. Each link is priced for the files that it alone adds.

use spmill_planner::{
    fusion::Group,
    schedule::{ChainWork, Forecast},
};

use super::fusing::Fusion;
use crate::{
    Result, ops,
    step::{Execution, PlanContext, StepPlan, bound::BoundStep},
};

pub fn plan(
    fusion: &Fusion,
    group: &Group,
    steps: &[BoundStep<'_>],
    bound: &BoundStep<'_>,
    planning: &PlanContext<'_, '_>,
) -> Result<StepPlan> {
    let (op, host) = (ops::of(&bound.step.op), planning.host());
    let (machine, room) = (host.machine(), fusion.room(group, &host.machine()));
    if group.pivot == Some(bound.index) {
        let mut plan = host.beside_chains(room, || {
            let Some(limited) = fusion.limited(bound) else { return op.plan(planning) };
            // The links are planned for all the rows, and compute only some.
            let results = op.plan(&planning.in_silence())?.results;
            Ok(StepPlan { results, ..limited.plan(planning)? })
        })?;
        plan.execution.forecast.iter_mut().for_each(|forecast| forecast.host_bytes += room);
        return Ok(plan);
    }

    let link = op.row_step(planning)?.expect("it was row-wise when it was fused");
    let (result, share) = (link.plan.dense(), fusion.share(group, bound.index));
    let earlier = || group.steps().take_while(|&step| step != bound.index);
    let earlier_links = || earlier().filter(|&step| Some(step) != group.pivot);
    let mut read =
        link.reduced.iter().map(|x| Ok(planning.dense(x)?.file_bytes())).sum::<Result<u64>>()?;
    for (operand, _, key) in &bound.operands {
        let (x, is_read) =
            (planning.dense(operand)?, earlier_links().any(|step| steps[step].reads(key)));
        if !x.is_fused && !is_read && !earlier().any(|step| key.is_result_of(step)) {
            read += (share * x.file_bytes() as f64) as u64;
        }
    }
    let is_chooser = group.chooser == Some(bound.index);
    let work = ChainWork {
        size: link.size(),
        rows: (result.shape.rows() as f64 * if is_chooser { 1.0 } else { share }) as u64,
        read,
        written: if result.is_fused { 0 } else { result.file_bytes() },
    };
    let mut forecast = Forecast { host_bytes: machine.overhead() + room, ..Forecast::default() };
    forecast.add_chain(&machine, &work);
    Ok(StepPlan {
        execution: Execution { forecast: Some(forecast), ..Execution::plain(host) },
        ..link.plan
    })
}
