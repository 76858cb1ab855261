//! The steps of a plan: parsed, checked and scheduled as `spmill explain` does, for inputs of chosen sizes.

#![no_main]

use std::env;

use spmill::{Bytes, Device, Job, Report, Resources, Run, plan_text};
use spmill_fuzz::{Choices, sow};
use spmill_matrix::MAX_AXIS;

/// Each plan lists the keys of its steps, with a semicolon between one step and the next.
const PLANS: [&str; 18] = [
    "op='matmul',a='g',b='x',reduce='max',rows=['0:2',1],arg_output='a.npy',output='y.npy'",
    "op='matmul',a={from='g',transpose=true,norm='sym',self_loops='add'},b='x',chunks={rows=2,columns=1,inner=3},output='y.npy'",
    "op='matmul',a='g',b='g',top_k=2,threshold=0.5,diagonal='drop',exclude='g',output='y.csv'",
    "op='matmul',a='x',b={from='x',transpose=true},mask='g',output='y.spm'",
    "op='matmul',a='g',b='x';op='matmul',a='s0',b='w';op='map',expr='softmax(s1-col_mean(s1))',dtype='f16',output='y.npy'",
    "op='propagate',graph='g',x='x',hops=3,keep='0,2-3',weights='mean',rows='0:1',output='out'",
    "op='propagate',graph='g',x='x',hops=9,recipe='appnp',tol=0.01,clamp=[0,1],fixed='0:1',output='out'",
    "op='pagerank',graph='g',personalize='x',teleport=0.2,tol=1e-6,hops=50,output='y.npy'",
    "op='svd',a='g',rank=2,center=true,seed=1;op='map',expr='s0.u*s0.s',output='y.npy'",
    "op='svd',a='x',rank=1,tol=0.1,output='out'",
    "op='map',expr='row_sum(g)';op='map_entries',a='g',expr='value*s0[col]',where='row<col',top_k=3,output='y.parquet'",
    "op='matmul',a={from='g',norm='softmax'},b='x',reduce='mean',output='y.npy'",
    "op='add',a='g',b='g',output='g2.npz';op='mul',a='x',b='x',output='y.npy'",
    "op='gradient',of='matmul',wrt='a',a='g',b='x',upstream='x',output='y.npy'",
    "op='select',x='x',rows=[1,0],columns=':1';op='scatter',x='s0',rows='1:3',size=4,output='y.npy'",
    "op='concat',parts=['x','x'],axis='columns';op='convert',x='s0',dtype='bf16',output='y.safetensors'",
    "op='select',x='g',rows='0:2';op='convert',x='s0',codec='zstd',output='y.spm'",
    "op='generate',kind='power-law',nodes=9,edges=20,output='e.csv';op='generate',kind='normal',shape=[9,2],output='y.npy'",
];

const LENGTHS: [u64; 8] = [1000, 3, 1, 0, 65_536, 111_059_956, 1 << 31, MAX_AXIS];
const ENTRIES: [u64; 5] = [5000, 0, 1, 1 << 32, 1 << 44];
const BUDGETS_MIB: [u64; 4] = [256, 24, 1, 1 << 20];

fn begin() {
    sow("plan", PLANS);
    // No input is in this folder, so each stands in for its file.
    env::set_current_dir(env::temp_dir()).unwrap();
    for steps in PLANS {
        let (mut choices, _) = Choices::split(&Choices::PLAINEST).unwrap();
        let job = plan(steps, &mut choices).parse().unwrap();
        explain(job, choices).expect("a seed must get as far as its schedule");
    }
}

libfuzzer_sys::fuzz_target!(init: begin(), |input: &[u8]| {
    let Some((mut choices, steps)) = Choices::split(input) else { return };
    let Ok(job) = plan(&String::from_utf8_lossy(steps), &mut choices).parse::<Job>() else { return };
    let printed = plan_text(&job).unwrap();
    assert_eq!(plan_text(&printed.parse().unwrap()).unwrap(), printed);

    let may_name_another_folder = printed.contains('/') || printed.contains("..");
    if !may_name_another_folder {
        explain(job, choices).ok();
    }
});

fn explain(job: Job, mut choices: Choices) -> spmill::Result<Report> {
    let memory = Bytes::mib(choices.among(&BUDGETS_MIB));
    let resources = Resources::new().memory(memory).threads(1).device(Device::Cpu);
    Run::new(job.resources(resources)).explain()
}

/// The text of a plan with a graph `g`, features `x`, weights `w`, and the `steps` as `s0`, `s1` and so on.
fn plan(steps: &str, choices: &mut Choices) -> String {
    let [nodes, width, outputs] = [(); 3].map(|()| choices.among(&LENGTHS));
    let (entries, dtype) = (choices.among(&ENTRIES), choices.among(&["f32", "f16", "f64", "i64"]));
    let named = steps.split(';').enumerate().map(|(at, keys)| format!("{{name='s{at}',{keys}}}"));
    format!(
        "inputs.g = {{ path = 'g.spm', nodes = {nodes}, nnz = {entries} }}
         inputs.x = {{ path = 'x.npy', shape = [{nodes}, {width}], dtype = '{dtype}' }}
         inputs.w = {{ path = 'w.npy', shape = [{width}, {outputs}], dtype = 'f32' }}
         step = [{}]",
        Vec::from_iter(named).join(",")
    )
}
