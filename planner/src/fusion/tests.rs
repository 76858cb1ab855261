use spmill_matrix::mix;

use super::{
    Access::{Once, SameRow, Stored},
    *,
};

const PRODUCT: StepKind = StepKind::Product { passes_rows_on: true, takes_rows: true };

fn link() -> StepKind {
    StepKind::RowWise(ChainSize { resident_bytes: 1, ..ChainSize::default() })
}

fn chooser(share: f64) -> StepKind {
    StepKind::Chooser { size: ChainSize::default(), share }
}

/// Fuses a job whose only output is its last step's, with so many links in a chain at most.
fn fused(steps: &[(StepKind, &[(usize, Access)])], most_links: u64) -> Vec<Group> {
    let facts = steps.iter().enumerate().map(|(index, &(kind, reads))| StepFacts {
        kind,
        reads: reads.into(),
        is_output: index + 1 == steps.len(),
        is_divided: false,
    });
    groups(&Vec::from_iter(facts), |chains| {
        chains.iter().all(|size| size.resident_bytes <= most_links)
    })
}

fn group(before: &[usize], pivot: usize, after: &[usize]) -> Group {
    Group { before: before.into(), after: after.into(), ..Group::single(pivot) }
}

#[test]
fn two_layers_of_graphsage_are_two_groups() {
    let steps: [(_, &[_]); _] = [
        (PRODUCT, &[]),
        (link(), &[(0, SameRow)]),
        (link(), &[]),
        (link(), &[(1, SameRow), (2, SameRow)]),
        (link(), &[(3, SameRow)]),
        (PRODUCT, &[(4, Once)]),
        (link(), &[(3, SameRow)]),
        (link(), &[(5, SameRow), (6, SameRow)]),
    ];
    assert_eq!(fused(&steps, 9), [group(&[], 0, &[1, 2, 3, 4, 6]), group(&[], 5, &[7])]);
    assert_eq!(fused(&steps, 0), Vec::from_iter((0..8).map(Group::single)));
}

#[test]
fn a_product_takes_a_chain_on_either_side_and_few_chosen_rows() {
    let steps = |share| -> [(_, &[_]); _] {
        [
            (link(), &[]),
            (PRODUCT, &[(0, Once)]),
            (link(), &[(1, SameRow)]),
            (chooser(share), &[(2, Once)]),
        ]
    };
    assert_eq!(fused(&steps(0.1), 9), [Group { chooser: Some(3), ..group(&[0], 1, &[2]) }]);
    assert_eq!(fused(&steps(0.9), 9), [group(&[0], 1, &[2]), Group::single(3)]);
}

#[test]
fn an_operand_that_is_read_twice_is_stored() {
    let steps: [(_, &[_]); _] =
        [(link(), &[]), (PRODUCT, &[(0, Once)]), (link(), &[(0, SameRow), (1, SameRow)])];
    assert_eq!(fused(&steps, 9), [Group::single(0), group(&[], 1, &[2])]);
}

fn random_job(seed: u64) -> Vec<StepFacts> {
    let mut state = seed << 16;
    let mut below = |bound: usize| {
        state += 1;
        (mix(state) % bound as u64) as usize
    };
    let step = |index: usize| {
        let kind = [link(), link(), link(), PRODUCT, chooser(0.1), StepKind::Other][below(6)];
        let count = index.min(1 + below(2));
        let operands = BTreeSet::from_iter((0..count).map(|_| index - 1 - below(index.min(4))));
        let access = |(at, operand)| match kind {
            StepKind::RowWise(_) if below(6) > 0 => (operand, SameRow),
            StepKind::Product { .. } | StepKind::Chooser { .. } if at == 0 => (operand, Once),
            _ => (operand, Stored),
        };
        let reads = operands.into_iter().enumerate().map(access).collect();
        let is_product = matches!(kind, StepKind::Product { .. });
        let is_divided = is_product && seed.is_multiple_of(2);
        StepFacts { kind, reads, is_output: !is_product && below(6) == 0, is_divided }
    };
    (0..20).map(step).collect()
}

#[test]
fn every_step_runs_once_and_after_what_it_reads() {
    for seed in 0..2000 {
        let steps = random_job(seed);
        let groups = groups(&steps, |chains| chains.iter().all(|size| size.resident_bytes <= 5));
        let order = Vec::from_iter(groups.iter().flat_map(Group::steps));
        assert!(BTreeSet::from_iter(order.clone()).into_iter().eq(0..steps.len()), "seed {seed}");
        assert_eq!(order.len(), steps.len(), "seed {seed}");
        assert!(order.iter().filter(|&&step| steps[step].is_divided).is_sorted(), "seed {seed}");

        let place = |step| order.iter().position(|&own| own == step);
        let group_of = |step| groups.iter().find(|group| group.steps().any(|own| own == step));
        for (step, facts) in steps.iter().enumerate() {
            for &(operand, how) in &facts.reads {
                let source = group_of(operand).unwrap();
                let passes_on = source.pivot == Some(operand) && source.followers().count() > 0;
                let is_unstored = passes_on || source.before.contains(&operand);
                let is_together = group_of(step) == Some(source);
                assert!(place(operand) < place(step), "seed {seed}");
                assert!(if is_together { how != Stored } else { !is_unstored }, "seed {seed}");
            }
        }
    }
}
