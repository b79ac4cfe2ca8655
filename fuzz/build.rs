fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = "../crates/proa-modelserver/proto";
    println!("cargo::rerun-if-changed={folder}");
    prost_build::compile_fds(protox::compile(["inference.proto"], [folder])?)?;
    Ok(())
}
