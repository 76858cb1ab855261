//! The pass that folds columns. Folds share one if none of them needs the result of another, and then
//! each operand is read once for all of them.

use std::collections::{BTreeMap, btree_map::Entry};

use spmill_matrix::{Dtype, Shape};
use spmill_planner::{
    expression::Fold,
    schedule::{BudgetError, Demand, DenseLocation, Machine, Tile, Tiles},
};
use spmill_storage::{Buffer, Unit, dense::Dense};

use super::pass::MapPass;
use crate::{
    Result,
    compute::{fetch::bring, reduce::ColumnFolds, spgemm::with_real},
    data::meta::DenseMeta,
    exec::{host::ExecContext, slot::Slot},
};

/// One `col_` function.
pub struct ColumnFold {
    /// The number of its result among the step's values.
    pub value: usize,
    pub fold: Fold,
    pub of: MapPass,
}

pub struct FoldPass {
    folds: Vec<ColumnFold>,
    tiles: Tiles,
}

impl FoldPass {
    /// Puts each fold in the first pass that it can share. A fold comes after those that it reads.
    pub fn group(
        folds: Vec<ColumnFold>,
        real: Dtype,
        machine: &Machine,
    ) -> Result<Vec<Self>, BudgetError> {
        let mut passes: Vec<Self> = Vec::new();
        'folds: for mut fold in folds {
            let is_read =
                |pass: &Self| pass.folds.iter().any(|own| fold.of.inputs.contains(&own.value));
            let earliest = passes.iter().rposition(is_read).map_or(0, |index| index + 1);
            for pass in &mut passes[earliest..] {
                pass.folds.push(fold);
                if let Some(tiles) = shared_tiles(&pass.folds, real, machine) {
                    pass.tiles = tiles;
                    continue 'folds;
                }
                fold = pass.folds.pop().expect("it was just added");
            }
            let tiles = fold.demand(real, machine).cut(machine)?;
            passes.push(Self { folds: vec![fold], tiles });
        }
        Ok(passes)
    }

    /// The numbers of the step's values that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = usize> {
        operands(&self.folds).into_keys().map(|(input, _)| input)
    }

    /// The bytes of files that it reads.
    pub fn read_bytes(&self) -> u64 {
        operands(&self.folds).values().map(|x| x.file_bytes()).sum()
    }

    /// The number of values that it makes.
    pub fn result_len(&self) -> u64 {
        self.folds.iter().map(|fold| fold.of.lowered.flat(None)[1]).sum()
    }

    /// Writes each fold to its place among the step's `values`, which also have its operands.
    pub fn run(
        &self,
        values: &[Option<Dense<'_>>],
        real: Dtype,
        exec: &ExecContext<'_>,
    ) -> Result<()> {
        let mut running = Vec::new();
        for ColumnFold { fold, of, .. } in &self.folds {
            let folds = ColumnFolds::new(*fold, of.lowered.flat(None)[1])?;
            running.push((of.bind(values, real, exec)?, folds));
        }
        let ([rows, columns], progress) = (self.folds[0].of.lowered.flat(None), exec.io.progress);
        let mut memory = Slot::new(0, Buffer::new(self.tiles.ring.slot_bytes as usize)?);
        progress.begin("folding columns", rows * columns, Unit::Entries);
        for tile in self.tiles.iter() {
            let (mut slot, mut brought) = (memory.pack(), BTreeMap::new());
            for (ColumnFold { of, .. }, (pass, folds)) in self.folds.iter().zip(&mut running) {
                let mut tile = tile.clone();
                if self.folds.len() > 1 {
                    tile = Tile { columns: 0..of.lowered.flat(None)[1], ..tile };
                }
                for (index, operand) in pass.operands.iter().enumerate() {
                    if let Entry::Vacant(place) = brought.entry(key(of, index)) {
                        let part = pass.part_of(index, &tile);
                        place.insert(bring(
                            exec.cpu.isa,
                            operand,
                            &part,
                            operand.dtype(),
                            &mut slot,
                        )?);
                    }
                }
                let block = |index| brought[&key(of, index)].view();
                let mut folded = slot.block(real, tile.shape());
                let blocks = Vec::from_iter((0..of.inputs.len()).map(block));
                pass.evaluate_blocks(&blocks, folded.view_mut());
                with_real!(real, T => folds.add::<T>(&tile, folded.view().values()));
            }
            progress.advance(tile.shape().map(|len| len as u64).iter().product())?;
        }
        for (fold, (_, folds)) in self.folds.iter().zip(running) {
            folds.finish(rows, &as_vector(values[fold.value].as_ref()), exec)?;
        }
        Ok(())
    }
}

/// Views the place of a reduction as a vector.
pub fn as_vector<'a>(place: Option<&Dense<'a>>) -> Dense<'a> {
    let place = place.expect("each reduction has its place");
    place.reshaped(Shape::new(&[place.shape().count()]).expect("it is no larger"))
}

impl ColumnFold {
    fn demand(&self, real: Dtype, machine: &Machine) -> Demand {
        let demand = self.of.demand(DenseLocation { dtype: real, in_memory: false }, real, machine);
        Demand { scratch: demand.scratch + demand.shape[1] * ColumnFolds::COLUMN_BYTES, ..demand }
    }
}

/// An operand's number among the step's values, and its flat shape.
type OperandKey = (usize, [u64; 2]);

fn key(pass: &MapPass, operand: usize) -> OperandKey {
    (pass.inputs[operand], pass.lowered.flat(Some(operand)))
}

/// Lists the operands of some folds, each once.
fn operands(folds: &[ColumnFold]) -> BTreeMap<OperandKey, &DenseMeta> {
    let all = folds.iter().flat_map(|ColumnFold { of, .. }| {
        of.operands.iter().enumerate().map(|(index, x)| (key(of, index), x))
    });
    all.collect()
}

/// Cuts a pass of several folds into whole rows, if they have the same rows and the budget holds some.
fn shared_tiles(folds: &[ColumnFold], real: Dtype, machine: &Machine) -> Option<Tiles> {
    let demands = Vec::from_iter(folds.iter().map(|fold| fold.demand(real, machine)));
    let [first, others @ ..] = &demands[..] else { return None };
    if demands.iter().any(|own| own.shape[0] != first.shape[0] || own.shape[1] == 0) {
        return None;
    }
    let operands = operands(folds);
    let copied = operands.iter().filter(|(_, x)| !x.is_readable_in_place());
    let operand_bytes: u64 =
        copied.map(|((_, [_, width]), x)| width * x.place.dtype.size() as u64).sum();
    let result_bytes: u64 = others.iter().map(|other| other.shape[1] * real.size() as u64).sum();
    let shared = Demand {
        period: demands.iter().map(|own| own.period).min()?,
        whole_rows: true,
        operand_bytes: [0, operand_bytes + result_bytes],
        parts: (operands.len() + others.len()) as u64,
        scratch: demands.iter().map(|own| own.scratch).sum(),
        ..*first
    };
    shared.cut(machine).ok()
}
