//! Fusion: decides which of a job's steps share a pass, and in which order the passes run.
//!
//! A step is *row-wise* if each row of its result needs only the same row of some operands, and all
//! of others, which are small. Row-wise steps that read each other form a *chain*, whose results are
//! stored only if something else needs them. A chain may run inside the pass of one other step, the
//! *pivot*: before it, to make the operand that the pivot reads once, or after it, on each finished row.
//!
//! ```text
//!   before             pivot                 after             chooser
//!   x / row_l2(x)  ->  graph times that  ->  relu(that @ w) -> rows of that
//! ```
//!
//! Every step starts in a [`Group`] of its own. One sweep in the job's order then merges each step's
//! group with those of its operands, wherever the result can still run as a whole. No step's
//! arithmetic changes, and no product is reassociated.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crate::schedule::ChainSize;

/// The most steps in a group. More would save nothing that can be measured.
const MOST_STEPS: usize = 64;

/// A product is limited to a chooser's rows only if they are at most this share of all.
const MOST_CHOSEN: f64 = 0.5;

/// What fusion needs to know of a step.
#[derive(Clone, Debug, Default)]
pub struct StepFacts {
    /// What it can do in a group.
    pub kind: StepKind,
    /// The earlier steps whose results it reads, each once, and how it reads them.
    pub reads: Vec<(usize, Access)>,
    /// Whether a result of it goes to a file, or to the caller.
    pub is_output: bool,
    /// Whether shards divide it. They may fuse differently, but must reach such steps in one order.
    pub is_divided: bool,
}

/// What a step can do in a group.
#[derive(Clone, Copy, Debug, Default)]
pub enum StepKind {
    /// It can be a link of a chain.
    RowWise(ChainSize),
    /// It chooses a `share` of an operand's rows, and is row-wise on those.
    #[allow(missing_docs, reason = "the variant's comment says what they are")]
    Chooser { size: ChainSize, share: f64 },
    /// It is a sparse product with a dense operand.
    Product {
        /// Whether it can hand its rows to a chain, and not store them.
        passes_rows_on: bool,
        /// Whether it can be limited to the rows that a later step chooses.
        takes_rows: bool,
    },
    /// It runs alone.
    #[default]
    Other,
}

/// How a step reads an earlier step's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Each of its rows reads the same row.
    SameRow,
    /// It reads whole rows, in one pass.
    Once,
    /// It reads in any other way, so the result must be stored first.
    Stored,
}

/// Steps that run together. Each list is in the job's order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// The chain that makes an operand of the pivot, as the pivot reads it.
    pub before: Vec<usize>,
    /// The step that runs as it would alone.
    pub pivot: Option<usize>,
    /// The chain that takes the pivot's rows or, without a pivot, has a pass of its own.
    pub after: Vec<usize>,
    /// The step that ends that chain, and whose rows are all that the pivot and the chain compute.
    pub chooser: Option<usize>,
}

impl Group {
    /// A step that runs alone.
    pub fn single(step: usize) -> Self {
        Self { pivot: Some(step), ..Self::default() }
    }

    /// Row-wise steps that have a pass of their own.
    fn chain(steps: Vec<usize>) -> Self {
        match steps[..] {
            [only] => Self::single(only),
            _ => Self { after: steps, ..Self::default() },
        }
    }

    /// Lists its steps, each after those that it reads.
    pub fn steps(&self) -> impl Iterator<Item = usize> + Clone {
        self.before.iter().copied().chain(self.pivot).chain(self.followers())
    }

    /// Lists the steps of the chain after the pivot, the chooser included.
    pub fn followers(&self) -> impl Iterator<Item = usize> + Clone {
        self.after.iter().copied().chain(self.chooser)
    }

    /// Returns the step under whose name the group is reported: the pivot, or else the last.
    pub fn lead(&self) -> usize {
        self.pivot.or(self.steps().last()).expect("a group has a step")
    }

    /// Whether it has several steps.
    pub fn is_fused(&self) -> bool {
        self.steps().nth(1).is_some()
    }

    /// Returns the size of each chain that it has.
    pub fn chains(&self, steps: &[StepFacts]) -> Vec<ChainSize> {
        let chains = [self.before.clone(), self.followers().collect()];
        let size =
            |chain: Vec<usize>| chain.iter().filter_map(|&step| steps[step].kind.size()).sum();
        chains.into_iter().filter(|chain| !chain.is_empty()).map(size).collect()
    }

    /// Parts its chains from its pivot, and returns all in the order in which they run.
    pub fn split(self) -> Vec<Self> {
        let Self { before, pivot, after, chooser } = self;
        let [pivot, chooser] = [pivot, chooser].map(Vec::from_iter);
        let parts = [before, pivot, after, chooser].into_iter();
        parts.filter(|steps| !steps.is_empty()).map(Self::chain).collect()
    }

    /// Returns the group without the steps that are not `wanted`, if any is left. A step is wanted
    /// whenever an unstored result of it is.
    pub fn retaining(&self, wanted: impl Fn(usize) -> bool) -> Option<Self> {
        let left = |steps: &[usize]| Vec::from_iter(steps.iter().copied().filter(|&at| wanted(at)));
        let (before, after) = (left(&self.before), left(&self.after));
        match [self.pivot, self.chooser].map(|step| step.filter(|&at| wanted(at))) {
            [None, None] => (!after.is_empty()).then(|| Self::chain(after)),
            [None, chooser] => Some(Self { before: after, pivot: chooser, ..Self::default() }),
            [pivot, chooser] => Some(Self { before, pivot, after, chooser }),
        }
    }
}

/// Returns the groups of a job's `steps`, in the order in which they run. `fits` says whether the
/// budget allows a group with these [chains](Group::chains).
pub fn groups(steps: &[StepFacts], fits: impl Fn(&[ChainSize]) -> bool) -> Vec<Group> {
    let mut fusion = Fusion::new(steps, &fits);
    for step in 0..steps.len() {
        fusion.add(step);
    }
    fusion.in_running_order()
}

/// The groups so far.
struct Fusion<'s> {
    steps: &'s [StepFacts],
    fits: &'s dyn Fn(&[ChainSize]) -> bool,
    /// For each step, those that read it.
    readers: Vec<Vec<usize>>,
    /// For each step, those that must run after it.
    successors: Vec<Vec<usize>>,
    /// Each group is kept under the number of its last step. Other places are empty.
    groups: Vec<Group>,
    /// For each step that has been added, the number of its group.
    group_of: Vec<usize>,
}

impl<'s> Fusion<'s> {
    fn new(steps: &'s [StepFacts], fits: &'s dyn Fn(&[ChainSize]) -> bool) -> Self {
        let mut readers = vec![Vec::new(); steps.len()];
        for (reader, facts) in steps.iter().enumerate() {
            facts.reads.iter().for_each(|&(step, _)| readers[step].push(reader));
        }
        let mut successors = readers.clone();
        let divided = Vec::from_iter((0..steps.len()).filter(|&step| steps[step].is_divided));
        for &[earlier, later] in divided.array_windows() {
            successors[earlier].push(later);
        }
        Self { steps, fits, readers, successors, groups: Vec::new(), group_of: Vec::new() }
    }

    /// Adds the job's next step, and fuses it with whichever of its operands it can.
    fn add(&mut self, step: usize) {
        let facts = &self.steps[step];
        self.group_of.push(step);
        self.groups.push(match facts.kind {
            StepKind::RowWise(_) => Group { after: vec![step], ..Group::default() },
            _ => Group::single(step),
        });
        let read = |how| facts.reads.iter().filter(move |read| read.1 == how).map(|read| read.0);
        read(Access::SameRow).for_each(|operand| self.follow_product(operand, step));
        read(Access::SameRow).for_each(|operand| self.extend_chain(operand, step));
        read(Access::Once).for_each(|operand| self.feed(operand, step));
    }

    /// Hands a product's rows to all its readers, if `step` is the last of them.
    fn follow_product(&mut self, product: usize, step: usize) {
        let readers = &self.readers[product];
        let can_pass_on =
            matches!(self.steps[product].kind, StepKind::Product { passes_rows_on: true, .. });
        if can_pass_on
            && readers.last() == Some(&step)
            && readers.iter().all(|&reader| self.is_row_wise(reader))
        {
            self.try_joining(readers.clone().into_iter().chain([product]));
        }
    }

    fn extend_chain(&mut self, operand: usize, step: usize) {
        if self.is_row_wise(operand) {
            self.try_joining([operand, step].into_iter());
        }
    }

    /// Has the group of an `operand` compute its rows as `step` asks for them, if nothing else needs
    /// any of that group's results.
    fn feed(&mut self, operand: usize, step: usize) {
        let source = self.groups[self.group_of[operand]].clone();
        let is_inside = |other: usize| source.steps().any(|own| own == other);
        let is_private = |member: usize| {
            let is_own = |&reader: &usize| is_inside(reader) || (member, reader) == (operand, step);
            !self.steps[member].is_output && self.readers[member].iter().all(is_own)
        };
        if source.chooser.is_some() || !source.steps().all(is_private) {
            return;
        }
        let pivot_kind = source.pivot.map(|pivot| self.steps[pivot].kind);
        match (pivot_kind, self.steps[step].kind) {
            (None, _) => self.try_adopting(Group { before: source.after, ..Group::single(step) }),
            (
                Some(StepKind::Product { passes_rows_on: true, takes_rows: true }),
                StepKind::Chooser { share: ..=MOST_CHOSEN, .. },
            ) => self.try_adopting(Group { chooser: Some(step), ..source }),
            _ => {}
        }
    }

    /// Merges the groups of some `steps`, unless they have several pivots.
    fn try_joining(&mut self, steps: impl Iterator<Item = usize>) {
        let numbers = BTreeSet::from_iter(steps.map(|step| self.group_of[step]));
        let parts = || numbers.iter().map(|&number| &self.groups[number]);
        let mut with_pivots = parts().filter(|part| part.pivot.is_some());
        let mut merged = with_pivots.next().cloned().unwrap_or_default();
        if numbers.len() > 1 && with_pivots.next().is_none() {
            merged.after = parts().flat_map(|part| &part.after).copied().collect();
            merged.after.sort_unstable();
            self.try_adopting(merged);
        }
    }

    /// Puts a group in the place of those that its steps are in, if it can run. It has the latest step.
    fn try_adopting(&mut self, group: Group) {
        let members = BTreeSet::from_iter(group.steps());
        let can_run = members.len() <= MOST_STEPS
            && (self.fits)(&group.chains(self.steps))
            && self.flows_one_way(&group, &members)
            && !self.waits_for_itself(&members);
        if can_run {
            let number = self.groups.len() - 1;
            for &member in &members {
                self.groups[self.group_of[member]] = Group::default();
            }
            members.iter().for_each(|&member| self.group_of[member] = number);
            self.groups[number] = group;
        }
    }

    /// Whether the chain after the pivot reads the group's results only row by row, and nothing
    /// else in the group reads that chain's.
    fn flows_one_way(&self, group: &Group, members: &BTreeSet<usize>) -> bool {
        let reads = |step: &usize| &self.steps[*step].reads;
        let mut of_chain = group.after.iter().flat_map(reads);
        let mut of_others = group.before.iter().chain(&group.pivot).flat_map(reads);
        of_chain.all(|(operand, how)| *how == Access::SameRow || !members.contains(operand))
            && of_others.all(|(operand, _)| !group.after.contains(operand))
    }

    /// Whether some other group would have to run both after these `members` and before them.
    fn waits_for_itself(&self, members: &BTreeSet<usize>) -> bool {
        let added = self.group_of.len();
        let successors = |step: usize| self.successors[step].iter().filter(|&&next| next < added);
        let outside = members.iter().flat_map(|&member| successors(member));
        let mut pending = Vec::from_iter(outside.filter(|next| !members.contains(next)));
        let mut seen = BTreeSet::new();
        while let Some(&step) = pending.pop() {
            if members.contains(&step) {
                return true;
            }
            if seen.insert(self.group_of[step]) {
                pending.extend(self.groups[self.group_of[step]].steps().flat_map(successors));
            }
        }
        false
    }

    fn is_row_wise(&self, step: usize) -> bool {
        matches!(self.steps[step].kind, StepKind::RowWise(_))
    }

    /// Runs each group in the place of its last step, or as soon after that as its operands exist.
    fn in_running_order(self) -> Vec<Group> {
        let later_groups = |number: usize| {
            let later = self.groups[number].steps().flat_map(|step| &self.successors[step]);
            later.map(|&step| self.group_of[step]).filter(move |&later| later != number)
        };
        let numbers = BTreeSet::from_iter(self.group_of.iter().copied());
        let mut awaited = vec![0usize; self.groups.len()];
        for later in numbers.iter().flat_map(|&number| later_groups(number)) {
            awaited[later] += 1;
        }
        let mut ready = BTreeSet::from_iter(numbers.into_iter().filter(|&at| awaited[at] == 0));
        let mut order = Vec::new();
        while let Some(number) = ready.pop_first() {
            for later in later_groups(number) {
                awaited[later] -= 1;
                ready.extend((awaited[later] == 0).then_some(later));
            }
            order.extend(self.groups[number].retaining(|_| true));
        }
        order
    }
}

impl StepKind {
    /// Returns what the step takes as a link, if it can be one.
    pub fn size(&self) -> Option<ChainSize> {
        match *self {
            Self::RowWise(size) | Self::Chooser { size, .. } => Some(size),
            Self::Product { .. } | Self::Other => None,
        }
    }
}
