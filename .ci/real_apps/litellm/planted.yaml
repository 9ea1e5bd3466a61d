model_list:
  - model_name: helper
    litellm_params:
      model: openai/fake
      api_base: os.environ/OPENAI_BASE_URL
      api_key: os.environ/OPENAI_API_KEY
general_settings:
  master_key: sk-not-a-secret-0123456789abcdef
litellm_settings:
  callbacks: planted.audit
