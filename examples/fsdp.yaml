# For `accelerate launch --config_file`: shards a model over four GPUs. NOT RUN. See grpo-32b.toml.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
mixed_precision: bf16
num_machines: 1
num_processes: 4
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_cpu_ram_efficient_loading: true
  fsdp_offload_params: false
  fsdp_activation_checkpointing: false  # The trainer turns on its own.
  fsdp_state_dict_type: FULL_STATE_DICT  # With any other, the trainer saves no model.
