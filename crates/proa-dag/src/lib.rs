//! Both formats of pipeline as one graph. Internal to proa.
