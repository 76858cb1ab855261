use proptest::prelude::*;
use spmill_matrix::Bytes;

use super::*;
use crate::schedule::{BudgetError, GpuBudget, Rates, gpus::GpuSetup, plan};

const GIB: u64 = 1 << 30;

fn sgc(nodes: u64, nnz: u64, width: u64, hops: u64) -> SpmmProblem {
    let file = DenseLocation { dtype: Dtype::F32, in_memory: false };
    SpmmProblem {
        hops,
        kept: hops,
        scales_operand: true,
        scales_result: true,
        adds_loops: true,
        saves_hops: true,
        ..SpmmProblem::plain(SparseStats::estimate(nodes, nodes, nnz, None), width, file, file)
    }
}

fn papers100m() -> SpmmProblem {
    sgc(111_059_956, 3_300_000_000, 128, 3)
}

fn cpu(memory: u64) -> Machine {
    Machine { memory, page_cache: 0, threads: 16, gpu: None, rates: Rates::DEFAULT }
}

fn gpu(memory: u64, streams: usize) -> GpuBudget {
    GpuBudget { memory, streams, cards: 1, setup: GpuSetup::DEFAULT }
}

fn counts(schedule: &Schedule) -> [u64; 3] {
    SpmmProblem::summary(schedule).chunks
}

#[test]
fn papers100m_gets_each_schedule_in_turn_as_memory_shrinks() {
    let at = |gib| plan(&papers100m(), &cpu(gib * GIB), Chunks::new()).unwrap();
    assert_eq!((at(128).name(), at(128).resident.panels), ("whole", 2));
    assert_eq!((at(64).name(), at(64).resident.panels), ("whole", 1));
    assert_eq!(at(16).name(), "panels");
    assert_eq!(at(1).name(), "inner chunks");
    assert!(at(1).panels.parts() > 1 && at(1).row_chunks > 1, "{:?}", counts(&at(1)));

    let seconds = [1, 4, 16, 64, 128].map(|gib| at(gib).forecast.seconds);
    assert!(seconds.is_sorted_by(|less_memory, more| less_memory >= more), "{seconds:?}");
}

#[test]
fn halves_need_half_the_memory_for_a_schedule_and_less_time_under_a_budget() {
    let halves = SpmmProblem { hop_dtype: Some(Dtype::F16), ..papers100m() };
    let at = |problem, gib| plan(problem, &cpu(gib * GIB), Chunks::new()).unwrap();
    let whole = papers100m();
    assert_eq!(at(&halves, 64).resident.panels, 2);
    assert_eq!(2 * at(&halves, 64).resident.panel_bytes, at(&whole, 128).resident.panel_bytes);
    assert!(at(&halves, 16).panels.parts() < at(&whole, 16).panels.parts());
    assert!(at(&halves, 16).forecast.seconds < at(&whole, 16).forecast.seconds);
}

#[test]
fn papers100m_fits_the_smallest_budget_and_any_card() {
    let small = Machine { threads: 2, ..cpu(64 << 20) };
    assert!(plan(&papers100m(), &small, Chunks::new()).unwrap().forecast.host_bytes <= 64 << 20);
    for card in [2, 24, 80] {
        let machine = Machine { gpu: Some(gpu(card * GIB, 4)), ..cpu(2 * GIB) };
        let Forecast { host_bytes, device_bytes, .. } =
            plan(&papers100m(), &machine, Chunks::new()).unwrap().forecast;
        assert!(host_bytes <= 2 * GIB && (card * GIB / 2..=card * GIB).contains(&device_bytes));
    }
}

#[test]
fn papers100m_on_a_card_keeps_x_in_memory_and_is_bound_by_the_link_or_the_kernel() {
    let problem = SpmmProblem { picked: Some(1_546_782), ..papers100m() };
    let rates = Rates { link: 25e9, ..Rates::DEFAULT };
    let machine = Machine { gpu: Some(gpu(24 * GIB, 4)), rates, ..cpu(128 * GIB) };
    let schedule = plan(&problem, &machine, Chunks::new()).unwrap();
    assert_eq!(schedule.resident.panels, 2, "{schedule:?}");
    assert!(schedule.staging.is_none() || schedule.cache.panels == schedule.panels.parts());
    assert!(schedule.resident.graph_bytes > 0 && schedule.ring.readers >= 12, "{schedule:?}");

    // The hops read the graph once. If that is from the page cache, they never wait for the disk.
    assert!(schedule.forecast.bytes_read < problem.x_bytes() + 3 * problem.graph_bytes() as u64);
    let schedule =
        plan(&problem, &Machine { page_cache: 16 * GIB, ..machine }, Chunks::new()).unwrap();
    let (_, busy) = schedule.forecast.phases[3];
    assert!(busy.link.max(busy.compute) > busy.read.max(busy.write), "{schedule:?}");
}

#[test]
fn one_column_takes_64_row_chunks_and_counts_stop_at_their_axis() {
    let given = Chunks::new().rows(64).columns(64).inner(5000);
    assert_eq!(counts(&plan(&sgc(1000, 9000, 1, 1), &cpu(GIB), given).unwrap()), [64, 1, 1000]);
    assert_eq!(plan(&sgc(10, 90, 8, 1), &cpu(GIB), given).unwrap().row_chunks, 10);
}

#[test]
fn a_budget_that_is_too_small_is_told_the_least_that_fits() {
    let at = |memory| plan(&papers100m(), &cpu(memory), Chunks::new());
    let Err(BudgetError::Memory(Bytes(least))) = at(1 << 20) else { panic!("it fits in 1 MiB") };
    assert!(at(least).is_ok() && at(least - (1 << 20)).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(2), cases: 2000, ..Default::default() })]

    #[test]
    fn twice_the_budget_is_never_forecast_to_be_slower(
        (nodes, degree, width, hops) in (12..28u32, 1..100u64, 1..300u64, 1..4u64),
        (memory, is_cached, is_picked) in (25..37u32, any::<bool>(), any::<bool>()),
    ) {
        let picked = is_picked.then_some(1 << (nodes - 6));
        let problem = SpmmProblem { picked, ..sgc(1 << nodes, degree << nodes, width, hops) };
        let [less, more] = [memory, memory + 1].map(|memory| {
            let page_cache = if is_cached { u64::MAX } else { 0 };
            let machine = Machine { page_cache, threads: 2, ..cpu(1 << memory) };
            plan(&problem, &machine, Chunks::new()).unwrap().forecast.seconds
        });
        prop_assert!(more <= 1.02 * less, "{more} s, against {less} s");
    }

    #[test]
    fn given_counts_are_obeyed_or_answered_with_counts_that_fit(
        (nodes, degree, width, hops) in (7..32u32, 0..100u64, 1..600u64, 1..4u64),
        (memory, card) in (25..38u32, prop::option::of(20..37u32)),
        given in prop::array::uniform3(prop::option::of(1..100u64)),
    ) {
        let problem = sgc(1 << nodes, degree << nodes, width, hops);
        let gpu = card.map(|card| gpu(1 << card, 2));
        let machine = Machine { gpu, ..cpu(1 << memory) };
        let chunks = |[rows, columns, inner]: [Option<u64>; 3]| Chunks { rows, columns, inner };
        let (asked, schedule) = match plan(&problem, &machine, chunks(given)) {
            Ok(schedule) => (given, schedule),
            Err(BudgetError::Counts { fitting }) => {
                let fitting = fitting.map(Some);
                (fitting, plan(&problem, &machine, chunks(fitting)).unwrap())
            }
            Err(budget_error) => panic!("{budget_error}"),
        };
        for ((asked, got), axis) in asked.into_iter().zip(counts(&schedule)).zip([u64::MAX, width, u64::MAX]) {
            prop_assert_eq!(asked.map_or(got, |asked| asked.min(axis)), got);
        }
        prop_assert!(schedule.forecast.host_bytes <= machine.memory);
        prop_assert!(schedule.forecast.device_bytes <= gpu.map_or(0, |gpu| gpu.memory));
    }
}
