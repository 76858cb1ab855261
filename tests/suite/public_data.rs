//! Against SciPy itself, and on public data. These skip where Python or the data is missing.

use std::{env, path::PathBuf, process::Command};

use crate::support::{Sandbox, may_lack, skip};

/// `SPMILL_TEST_PYTHON`, or the system's, if it has these modules, which commas separate.
pub fn python(modules: &str) -> Option<impl Fn(&Sandbox, &[&str]) + use<>> {
    let python = env::var("SPMILL_TEST_PYTHON").unwrap_or("python3".into());
    let has = |module: &str| {
        let import = Command::new(&python).args(["-c", &format!("import {module}")]).output();
        import.is_ok_and(|output| output.status.success())
    };
    if !has(modules) {
        for module in modules.split(',').map(str::trim) {
            assert!(may_lack(module) || has(module), "{python} cannot import {module}");
        }
        skip(&format!("the part that needs {modules}, which {python} lacks"));
        return None;
    }
    Some(move |sandbox: &Sandbox, arguments: &[&str]| {
        let output =
            Command::new(&python).current_dir(sandbox.path("")).args(arguments).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    })
}

pub fn data(folder: &str) -> Option<PathBuf> {
    let beside_checkout = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/data");
    let path =
        PathBuf::from(env::var("SPMILL_TEST_DATA").unwrap_or(beside_checkout.into())).join(folder);
    if !path.exists() {
        skip(&format!("there is no {}", path.display()));
    }
    path.exists().then_some(path)
}

#[test]
fn scipy_and_numpy_read_what_we_write_and_we_read_them() {
    let (Some(python), sandbox) = (python("scipy"), Sandbox::new()) else { return };
    let imports = "import numpy as np, scipy.sparse as sp\n";
    let save = "sp.save_npz('a.npz', sp.random(300, 200, 0.05, format='csr', random_state=1))\n\
                np.save('x.npy', np.random.default_rng(1).normal(size=(9, 200)).T)";
    python(&sandbox, &["-c", &format!("{imports}{save}")]);
    sandbox.run("matmul a.npz x.npy -o y.npy");
    sandbox.run("export a.npz -o t.npz --transpose");
    let check = "a = sp.load_npz('a.npz')\n\
                 assert (sp.load_npz('t.npz') != a.T).nnz == 0\n\
                 np.testing.assert_allclose(np.load('y.npy'), a @ np.load('x.npy'), atol=1e-13)";
    python(&sandbox, &["-c", &format!("{imports}{check}")]);
}

#[test]
fn sgc_on_cora_and_pubmed() {
    let (Some(planetoid), Some(scipy)) = (data("planetoid"), python("scipy")) else { return };
    let (checker, torch) = (planetoid.join("sgc_check.py"), python("torch"));
    for name in ["cora", "pubmed"] {
        let (sandbox, folder) = (Sandbox::new(), planetoid.join(name));
        let (checker, folder) = (checker.to_str().unwrap(), folder.to_str().unwrap());
        let normalise = "import sys, numpy as np, scipy.sparse as sp\n\
                         x = sp.load_npz(sys.argv[1] + '/features.npz').toarray()\n\
                         np.save('x.npy', x / x.sum(1, keepdims=True))";
        scipy(&sandbox, &["-c", normalise, folder]);
        scipy(&sandbox, &[checker, "--write-reference", "want.npy", folder]);

        sandbox.write("edges.txt", std::fs::read(planetoid.join(name).join("edges.txt")).unwrap());
        sandbox.run("propagate edges.txt x.npy -o out --hops 2 --undirected --self-loops add --row-chunks 7 --col-chunks 3");
        let (got, want) = (sandbox.array("out/hop_2.npy"), sandbox.array("want.npy"));
        assert_eq!(got.shape, want.shape);
        assert!(
            got.values.iter().zip(&want.values).all(|(got, want)| (got - want).abs() < 1e-6),
            "{name}"
        );
        if let Some(torch) = &torch {
            torch(&sandbox, &[checker, "out/hop_2.npy", folder]);
        }
    }
}

/// Slashdot is directed and has loops, which is where the recipes' conventions show.
#[test]
fn the_recipes_agree_with_pytorch_geometric() {
    let (Some(graphs), Some(python)) = (data("graphs"), python("torch_geometric")) else { return };
    let (sandbox, graph) = (Sandbox::new(), "soc-Slashdot0902.txt.gz");
    sandbox.write(graph, std::fs::read(graphs.join(graph)).unwrap());
    sandbox.run("generate normal --shape 82168,8 -o x.npy");
    for recipe in ["sgc", "sign", "mean", "appnp"] {
        sandbox.run(&format!("propagate {graph} x.npy -o {recipe} --hops 3 --recipe {recipe}"));
    }
    let check = "import sys, numpy as np, torch, torch_geometric as g
x, edges = torch.from_numpy(np.load('x.npy')), torch.from_numpy(np.loadtxt(sys.argv[1], np.int64).T.copy())
sgc, mean = g.nn.SGConv(8, 8, K=3), g.nn.SimpleConv('mean')
sgc.lin = torch.nn.Identity()
for recipe, want in dict(
    sgc=sgc(x, edges),
    sign=g.transforms.SIGN(3)(g.data.Data(x, edges)).x3,
    mean=mean(mean(mean(x, edges), edges), edges),
    appnp=g.nn.APPNP(3, 0.1)(x, edges),
).items():
    np.testing.assert_allclose(np.load(f'{recipe}/hop_3.npy'), want, atol=1e-5, err_msg=recipe)";
    python(&sandbox, &["-c", check, graph]);
}
