# Each loop gives a state twice: the first time must change something, and the second nothing.
- name: Manage a broker with the modules of community.rabbitmq that use HTTP
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    add: [{state: present, changes: true}, {state: present, changes: false}]
    remove: [{state: absent, changes: true}, {state: absent, changes: false}]
    wrong: "{{ result is failed or result.changed != item.changes }}"
  module_defaults:
    community.rabbitmq.rabbitmq_vhost: &login
      login_host: 127.0.0.1
      login_port: "{{ api_port }}"
      login_user: guest
      login_password: guest
      state: "{{ item.state }}"
    community.rabbitmq.rabbitmq_user: *login
    community.rabbitmq.rabbitmq_policy: *login
    community.rabbitmq.rabbitmq_exchange: *login
    community.rabbitmq.rabbitmq_queue: *login
    community.rabbitmq.rabbitmq_binding: *login
  tasks:
    - name: Add a virtual host
      community.rabbitmq.rabbitmq_vhost: {name: shop}
      <<: &added
        loop: "{{ add }}"
        register: result
        failed_when: wrong | bool
    - name: Add a user with rights
      community.rabbitmq.rabbitmq_user:
        user: ann
        password: secret
        update_password: always
        tags: management
        permissions: [{vhost: shop, configure_priv: ".*", read_priv: ".*", write_priv: ".*"}]
        topic_permissions: [{vhost: shop, exchange: in, read_priv: "^x", write_priv: "^x"}]
      <<: *added
    - name: Add an exchange
      community.rabbitmq.rabbitmq_exchange: {vhost: shop, name: in, exchange_type: topic}
      <<: *added
    - name: Add a queue
      community.rabbitmq.rabbitmq_queue: {vhost: shop, name: jobs, message_ttl: 60000, arguments: {x-queue-type: quorum}}
      <<: *added

    - name: Add and remove a policy
      community.rabbitmq.rabbitmq_policy: {vhost: shop, name: short, pattern: "^jobs$", tags: {max-length: 5}}
      <<: &both
        loop: "{{ add + remove }}"
        register: result
        failed_when: wrong | bool
    - name: Add and remove a binding with a wildcard
      community.rabbitmq.rabbitmq_binding: {vhost: shop, name: in, destination: jobs, destination_type: queue, routing_key: "x.*"}
      <<: *both
    - name: Add and remove a binding with arguments
      community.rabbitmq.rabbitmq_binding: {vhost: shop, name: amq.headers, destination: in, destination_type: exchange, arguments: {kind: a}}
      <<: *both

    - name: Remove the queue
      community.rabbitmq.rabbitmq_queue: {vhost: shop, name: jobs}
      <<: &removed
        loop: "{{ remove }}"
        register: result
        failed_when: wrong | bool
    - name: Remove a binding whose queue has gone
      community.rabbitmq.rabbitmq_binding: {vhost: shop, name: in, destination: jobs, destination_type: queue}
      loop: "{{ remove[1:] }}"
      register: result
      failed_when: wrong | bool
    - name: Remove the exchange
      community.rabbitmq.rabbitmq_exchange: {vhost: shop, name: in}
      <<: *removed
    - name: Remove the user
      community.rabbitmq.rabbitmq_user: {user: ann}
      <<: *removed
    - name: Remove the virtual host
      community.rabbitmq.rabbitmq_vhost: {name: shop}
      <<: *removed
