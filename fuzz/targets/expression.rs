//! The expressions of `map` and `map_entries`: parsed, split into stages, and lowered for operands of
//! chosen shapes.

#![no_main]

use spmill_fuzz::{Choices, sow};
use spmill_matrix::{MAX_AXIS, Shape};
use spmill_planner::expression::{EntryExpression, Expression, Lowered, Mistake, Reduction, Stage};

const SEEDS: [&str; 8] = [
    "(x - row_mean(x)) / (row_std(x) + 1e-5)",
    "where(x >= 0, exp(-x) ** 2, clamp(y, -inf, nan)) * column(v)",
    "row_argmax(`a b`[2] / row_l2(h[0])) != row_max(min(a, .5))",
    "relu(+x) + pow(abs(y), 3) - sqrt(log(max(x, z)))",
    "(row_sum(é) < row_l1(y)) == (x <= y)",
    "softmax(gelu((x - col_mean(x)) / col_std(x - col_min(y))))",
    "elu(leaky_relu(x, .2)) * sigmoid(col_sum(x)) + tanh(log1p(col_max(f.u)))",
    "value * v[row] / `a b`[1][col] + (random(7) < .5) * (row > col)",
];

const SHAPES: [&[u64]; 16] = [
    &[3, 4],
    &[4],
    &[3],
    &[1],
    &[3, 1],
    &[1, 4],
    &[2, 3, 4],
    &[2, 1, 4],
    &[5, 1, 3, 1],
    &[0],
    &[3, 0],
    &[0, 4],
    &[0, 1, 1],
    &[MAX_AXIS],
    &[MAX_AXIS, 1],
    &[MAX_AXIS, 1, 1],
];

libfuzzer_sys::fuzz_target!(init: sow("expression", SEEDS), |input: &[u8]| {
    let Some((choices, text)) = Choices::split(input) else { return };
    let text = String::from_utf8_lossy(text);
    let outcomes = [lower_stages(&text, choices), EntryExpression::parse(&text).map(drop)];
    for mistake in outcomes.into_iter().filter_map(Result::err) {
        assert!(mistake.shown_in(&text).ends_with('^'));
    }
});

fn lower_stages(text: &str, mut choices: Choices) -> Result<(), Mistake> {
    let expression = Expression::parse(text)?;
    let mut shapes = Vec::from_iter(
        expression.leaves.iter().map(|_| Shape::new(choices.among(&SHAPES)).unwrap()),
    );
    let (reductions, last) = expression.stages(&vec![false; shapes.len()]);
    for reduction in reductions {
        let Reduction::Columns { of, fold, span } = reduction else { panic!("no leaf is sparse") };
        let lowered = lower(&of, &shapes)?;
        shapes.push(fold.shape(&lowered.shape, lowered.flat(None)[1], &span)?);
    }
    lower(&last, &shapes).map(drop)
}

fn lower(stage: &Stage<'_>, shapes: &[Shape]) -> Result<Lowered, Mistake> {
    let leaves = stage.expression.leaves.iter().zip(&stage.inputs);
    let operands: Vec<_> =
        leaves.map(|(leaf, &input)| (leaf.operand.to_string(), shapes[input].clone())).collect();
    let lowered = stage.expression.lower(&operands)?;

    let [rows, width] = lowered.flat(None);
    assert_eq!(rows * width, lowered.shape.count());
    assert_eq!(lowered.formula.registers.last().unwrap().width as u64, width);
    if let Some(last) = rows.checked_sub(1) {
        assert!(rows.is_multiple_of(lowered.period));
        for operand in 0..operands.len() {
            assert!(lowered.row_of(operand, last) < lowered.flat(Some(operand))[0]);
        }
    }
    Ok(lowered)
}
