//! Where artifacts are kept. Internal to proa.
