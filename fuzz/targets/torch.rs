//! The pickle in a file from `torch.save`. Each input is put in a sound archive, beside three storages.

#![no_main]

use std::io::Write;

use spmill_fuzz::{Choices, Rig, allowed, sow};

/// The pickle of a dense tensor of 64-bit integers in the storage `key`, given as two tuples.
fn tensor(key: char, axes_and_strides: &[u8]) -> Vec<u8> {
    let start = b"ctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nLongStorage\nU\x01";
    [&start[..], &[key as u8], b"U\x03cpuK\x06tQK\x00", axes_and_strides, b"\x89}tR"].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let (matrix, vector) =
        (tensor('0', b"K\x02K\x03\x86K\x03K\x01\x86"), tensor('1', b"K\x03\x85K\x02\x85"));
    let sparse = |layout: &[u8], parts: &[&[u8]]| {
        let start = b"ctorch._utils\n_rebuild_sparse_tensor\nctorch.serialization\n_get_layout\nU\x10torch.sparse_";
        [&start[..], layout, b"\x85R(", &parts.concat(), b"ctorch\nSize\nK\x02K\x04\x86\x85Rt\x86R"]
            .concat()
    };
    let offsets = tensor('2', b"K\x03\x85K\x01\x85");
    let in_an_object = [&b"cm\nC\n)\x81q\x00}(U\x01x"[..], &matrix, b"U\x01ph\x00ub"].concat();
    let bodies = [
        sparse(b"coo", &[&matrix, &vector]),
        sparse(b"csr", &[&offsets, &vector, &vector]),
        in_an_object,
        vector,
        matrix,
    ];
    bodies.map(|body| [&b"\x80\x02"[..], &body, b"."].concat()).into()
}

fn archive(pickle: &[u8]) -> Vec<u8> {
    let [pairs, others, offsets] = [[0, 1, 1, 3, 0, 2], [1, 9, 0, 9, 3, 9], [0, 1, 3, 3, 3, 3]]
        .map(|values| values.map(u64::to_le_bytes).concat());
    let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
    for (name, bytes) in [
        ("t/data.pkl", pickle),
        ("t/data/0", &pairs),
        ("t/data/1", &others),
        ("t/data/2", &offsets),
    ] {
        let (mut entry, config) = archive.new_file(name).start().unwrap();
        let mut writer = config.wrap(&mut entry);
        writer.write_all(bytes).unwrap();
        let (_, descriptor) = writer.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap()
}

libfuzzer_sys::fuzz_target!(init: sow("torch", seeds()), |input: &[u8]| {
    if let Some((choices, pickle)) = Choices::split(input) {
        allowed(Rig::new().read(".pt", &archive(pickle), &choices.keys()));
    }
});
