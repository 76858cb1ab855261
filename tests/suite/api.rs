//! The library, as a program that embeds it sees it.

use std::sync::Mutex;

use spmill::{
    Bytes, Chunks, DenseView, Device, Distribution, ErrorKind, Event, Generate, Job, Keep, Matmul,
    PreparedProduct, Propagate, Reduce, Resources, Run, SparseView, Step,
};

use crate::support::{Array, Sandbox, Sparse, reference};

fn ring_with_a_hub(nodes: u32) -> Sparse {
    let row = |i: u32| {
        if i == 3 { (0..nodes).map(|j| (j, 0.25)).collect() } else { vec![((i + 1) % nodes, 0.5)] }
    };
    Sparse { rows: (0..nodes).map(row).collect(), columns: nodes as usize }
}

#[test]
fn slices_give_the_bytes_that_files_do_under_any_chunks() {
    const SHAPE: [usize; 2] = [9000, 37];
    let (a, sandbox) = (ring_with_a_hub(9000), Sandbox::new());
    let x = Array::f32(&SHAPE, (0..SHAPE[0] * SHAPE[1]).map(|i| (i as f64).sin()));
    sandbox.write("a.npz", a.to_npz()).write("x.npy", x.to_npy());
    sandbox.run("propagate a.npz x.npy -o out --hops 2");
    sandbox.run("matmul a.npz out/hop_1.npy -o max.npy --reduce max --arg-output arg.npy");
    sandbox.run("matmul a.npz x.npy -o sum.npy");
    let (sum, _) = reference::matmul(&a, &reference::exact(&x), SHAPE[1], "sum", |term| term);
    reference::assert_close(&sandbox.array("sum.npy"), &sum, 1e-5);

    let (offsets, columns, weights) = a.csr();
    let narrow: Vec<f32> = weights.iter().map(|&weight| weight as f32).collect();
    let values: Vec<f32> = x.values.iter().map(|&value| value as f32).collect();
    let any = Chunks::new();
    let cuts = [any, any.rows(50), any.columns(3), any.inner(4).rows(5), any.inner(2).columns(2)];
    let views = [
        SparseView::new([9000; 2], &offsets, &columns, &weights),
        SparseView::new([9000; 2], &offsets, &columns, &narrow),
    ];
    for (chunks, a) in
        views.map(Result::unwrap).into_iter().flat_map(|a| cuts.map(|chunks| (chunks, a)))
    {
        let [mut hop_1, mut hop_2, mut max, mut sum] =
            [(); 4].map(|()| vec![f32::NAN; values.len()]);
        let mut arg = vec![-1; values.len()];
        let job = Job::new()
            .chunks(chunks)
            .step(Step::new("hops", Propagate::new("a", "x", 2)))
            .step(Step::new("max", Matmul::new("a", "hops[1]").reduce(Reduce::Max)))
            .step(Step::new("sum", Matmul::new("a", "x")));
        Run::new(job)
            .sparse("a", a)
            .dense("x", DenseView::new(&SHAPE, &values).unwrap())
            .result_into("hops[1]", &mut hop_1)
            .result_into("hops", &mut hop_2)
            .result_into("max", &mut max)
            .result_into("sum", &mut sum)
            .arg_into("max", &mut arg)
            .run()
            .unwrap();
        for (name, bytes) in [
            ("out/hop_1.npy", bytemuck::cast_slice::<_, u8>(&hop_1)),
            ("out/hop_2.npy", bytemuck::cast_slice(&hop_2)),
            ("max.npy", bytemuck::cast_slice(&max)),
            ("sum.npy", bytemuck::cast_slice(&sum)),
            ("arg.npy", bytemuck::cast_slice(&arg)),
        ] {
            assert!(sandbox.read(name)[128..] == *bytes, "{name} under {chunks:?}");
        }
    }
}

#[test]
fn wrong_slices_are_errors() {
    let view = |offsets: &[u32], columns: &[u32]| {
        SparseView::unweighted([2, 3], offsets, columns).unwrap_err().to_string()
    };
    assert!(view(&[0, 1], &[0]).contains("3 offsets"));
    assert!(view(&[0, 3, 2], &[0, 1]).contains("row 0"));
    assert!(view(&[0, 0, 1], &[3]).contains("row 1 has column 3"));
    assert!(view(&[0, 2, 2], &[1, 0]).contains("out of order"));
    assert!(DenseView::new(&[2, 2], &[0f32; 3]).is_err());

    let run = Run::new(Job::new().step(Step::new("y", Matmul::new("a", "x"))))
        .sparse("a", SparseView::unweighted([1, 1], &[0u32, 1], &[0]).unwrap())
        .dense("x", DenseView::new(&[1], &[0f32]).unwrap());
    assert_eq!(run.result_into("y", &mut [0f32; 2]).run().unwrap_err().kind(), ErrorKind::Job);
}

fn hops_over_generated_data(sandbox: &Sandbox, hops: u32) -> Job {
    Job::new()
        .resources(Resources::new().memory(Bytes::mib(64)).device(Device::Cpu))
        .step(Step::new("graph", Generate::new(Distribution::Uniform).nodes(5000).edges(40_000)))
        .step(Step::new("x", Generate::new(Distribution::Normal).shape([5000, 16])))
        .step(
            Step::new("hops", Propagate::new("graph", "x", hops).keep(Keep::Last))
                .output(sandbox.path("out")),
        )
}

#[test]
fn progress_reaches_its_total() {
    let (sandbox, last) = (Sandbox::new(), Mutex::new(None));
    let listener = |event| {
        if let Event::Progress(progress) = event {
            *last.lock().unwrap() = Some((progress.phase, progress.done, progress.total));
        }
    };
    let report = Run::new(hops_over_generated_data(&sandbox, 3)).on_event(listener).run().unwrap();
    assert_eq!(last.into_inner().unwrap(), Some(("multiplying".into(), 120_000, 120_000)));
    assert_eq!(report.outputs, [sandbox.path("out/hop_3.npy")]);
}

#[tokio::test]
async fn an_async_run_is_awaited_or_cancelled() {
    let sandbox = Sandbox::new();
    assert_eq!(
        Run::new(hops_over_generated_data(&sandbox, 2)).spawn().await.unwrap().steps.len(),
        3
    );

    let mut running = Run::new(hops_over_generated_data(&sandbox, 100_000)).spawn();
    while let Some(event) = running.next_event().await {
        if matches!(event, Event::Progress(progress) if progress.phase == "multiplying" && progress.done > 0)
        {
            running.cancel();
        }
    }
    assert_eq!(running.await.unwrap_err().kind(), ErrorKind::Cancelled);
    let mut left: Vec<_> = std::fs::read_dir(sandbox.path("out"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    // A run that was slow enough to take a checkpoint keeps its draft, and any other leaves nothing.
    let mut kept = std::fs::read_dir(sandbox.path("out/.spmill")).unwrap();
    if kept.any(|entry| entry.unwrap().path().join("checkpoint").exists()) {
        left.retain(|name| name != ".hop_100000.npy.part");
    }
    left.sort();
    assert_eq!(left, [".spmill", "hop_2.npy"]);
}

#[test]
fn a_prepared_product_gives_a_jobs_bits_to_several_threads_under_any_budget() {
    let (offsets, columns, weights) = ring_with_a_hub(9000).csr();
    let a = SparseView::new([9000; 2], &offsets, &columns, &weights).unwrap();
    for resources in [Resources::new(), Resources::new().memory(Bytes::mib(20))] {
        let product = &PreparedProduct::new(a, resources).unwrap();
        std::thread::scope(|scope| {
            for (reduce, width) in [(Reduce::Sum, 1), (Reduce::Mean, 20), (Reduce::Min, 7)] {
                scope.spawn(move || {
                    let x = Vec::from_iter((0..9000 * width).map(|at| (at as f32).sin()));
                    let mut want = vec![0f32; x.len()];
                    Run::new(Job::new().step(Step::new("y", Matmul::new("a", "x").reduce(reduce))))
                        .sparse("a", a)
                        .dense("x", DenseView::new(&[9000, width], &x).unwrap())
                        .result_into("y", &mut want)
                        .run()
                        .unwrap();
                    for _ in 0..40 {
                        let mut y = vec![f32::NAN; x.len()];
                        product.multiply(reduce, width, &x, &mut y).unwrap();
                        assert_eq!(y, want);
                    }
                });
            }
        });
        for (x, y) in [(8999, 9000), (9000, 9001)] {
            let wrong_length = if x == 9000 { y } else { x };
            let outcome = product.multiply(Reduce::Sum, 1, &vec![0f32; x], &mut vec![0f32; y]);
            let message = outcome.unwrap_err().to_string();
            assert!(message.contains(&wrong_length.to_string()), "{message}");
        }
    }
}

#[test]
fn results_of_a_sampled_table_are_described_as_unsure() {
    use spmill::{Input, Kind, Map, foreign::Foreign};

    let sandbox = Sandbox::new();
    for (rows, is_exact) in [(3, true), (20_000, false)] {
        sandbox.write("x.csv", "0.5,1.5\n".repeat(rows));
        let job = Job::new()
            .input("x", Input::new(sandbox.path("x.csv")).kind(Kind::Dense))
            .step(Step::new("y", Map::new("x * 2")))
            .step(Step::new("z", Map::new("y + 1")));
        let names = ["x", "y", "z"].map(String::from);
        let described = Run::new(job).describe(Default::default(), &names).unwrap();
        assert_eq!(names.map(|name| described[&name].exact), [is_exact; 3]);
    }
}
